import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** The endless bytes of a seed, as tests/support/seeded.rs defines them. */
final class Seeded {
  private static final int STEP = 1 << 20;

  static byte[] bytes(long seed, long offset, int length) {
    int skip = (int) (offset % 8);
    ByteBuffer words = ByteBuffer.allocate((skip + length + 7) / 8 * 8);
    words.order(ByteOrder.LITTLE_ENDIAN);
    for (long index = offset / 8; words.hasRemaining(); index++) {
      long word = (index + 1 + seed * 0xD1B54A32D192ED03L) * 0x9E3779B97F4A7C15L;
      words.putLong(word ^ (word >>> 29));
    }
    return Arrays.copyOfRange(words.array(), skip, skip + length);
  }

  static void write(OutputStream out, long seed, long offset, long length) throws IOException {
    for (long done = 0; done < length; done += STEP) {
      out.write(bytes(seed, offset + done, (int) Math.min(STEP, length - done)));
    }
  }

  /** Returns the stream's length, or throws at the first byte that is not the seed's. */
  static long verify(InputStream in, long seed) throws IOException {
    long offset = 0;
    for (byte[] read; (read = in.readNBytes(STEP)).length > 0; offset += read.length) {
      int wrong = Arrays.mismatch(read, bytes(seed, offset, read.length));
      if (wrong >= 0) {
        throw new IOException("byte " + (offset + wrong) + " is not that of seed " + seed);
      }
    }
    return offset;
  }
}

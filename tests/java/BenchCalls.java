import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.Random;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;

/** The benchmark's work as the Java client does it; scripts/benchmark/work.rs is the mounts' twin. */
public record BenchCalls(DistributedFileSystem fs) {
  private static final int MIB = 1 << 20;
  private static final int PAGE = 4096;
  /** Every MiB of a large file is this, but for its first eight bytes, which hold its offset. */
  private static final byte[] PATTERN = Seeded.bytes(1, 0, MIB);

  private static ByteBuffer littleEndian(byte[] bytes) {
    return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  private static void check(byte[] found, long offset) throws IOException {
    int start = (int) (offset % MIB);
    int stamp = start == 0 ? 8 : 0;
    if ((stamp > 0 && littleEndian(found).getLong() != offset)
        || !Arrays.equals(found, stamp, found.length, PATTERN, start + stamp, start + found.length)) {
      throw new IOException("wrong bytes at " + offset);
    }
  }

  public void writeStreams(Path[] files, long length) throws Exception {
    LoadCalls.inParallel(files.length, files.length, i -> writeStream(files[i], length));
  }

  private void writeStream(Path file, long length) throws IOException {
    byte[] buffer = PATTERN.clone();
    try (OutputStream out = fs.create(file)) {
      for (long offset = 0; offset < length; offset += MIB) {
        littleEndian(buffer).putLong(offset);
        out.write(buffer);
      }
    }
  }

  public void readStreams(Path[] files, long length, int callSize, boolean checksums)
      throws Exception {
    fs.setVerifyChecksum(checksums);
    try {
      LoadCalls.inParallel(files.length, files.length, i -> readStream(files[i], length, callSize));
    } finally {
      fs.setVerifyChecksum(true);
    }
  }

  private void readStream(Path file, long length, int callSize) throws IOException {
    byte[] buffer = new byte[callSize];
    try (FSDataInputStream in = fs.open(file)) {
      for (long offset = 0; offset < length; offset += callSize) {
        in.readFully(buffer);
        check(buffer, offset);
      }
      if (in.read() >= 0) {
        throw new IOException(file + " is too long");
      }
    }
  }

  public void readRandom(Path file, long length, int each, int threads) throws Exception {
    LoadCalls.inParallel(
        threads,
        threads,
        thread -> {
          Random random = new Random(thread);
          byte[] buffer = new byte[PAGE];
          try (FSDataInputStream in = fs.open(file)) {
            for (int i = 0; i < each; i++) {
              long offset = random.nextLong(length / PAGE) * PAGE;
              in.readFully(offset, buffer);
              check(buffer, offset);
            }
          }
        });
  }

  public void createSmall(Path[] dirs, int each) throws Exception {
    LoadCalls.inParallel(
        dirs.length, dirs.length, i -> new LoadCalls(fs).createMany(dirs[i], each, PAGE, 1));
  }

  /** Reads the files of createMany in listing order, and returns how many there were. */
  public int readSmall(Path dir, int threads) throws Exception {
    FileStatus[] files = fs.listStatus(dir);
    LoadCalls.inParallel(
        files.length,
        threads,
        i -> {
          Path file = files[i].getPath();
          byte[] expected = Seeded.bytes(Long.parseLong(file.getName()), 0, PAGE);
          if (!Arrays.equals(new DataCalls(fs).read(file), expected)) {
            throw new IOException("wrong bytes in " + file);
          }
        });
    return files.length;
  }

  public int countEntries(Path dir) throws IOException {
    return fs.listStatus(dir).length;
  }

  /** Returns the time at which the call returned, in microseconds since 1970. */
  public long timedMkdir(Path dir) throws IOException {
    fs.mkdirs(dir);
    return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  }
}

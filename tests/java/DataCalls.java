import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.EnumSet;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.commons.codec.digest.DigestUtils;
import org.apache.hadoop.fs.CreateFlag;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataOutputStream;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;
import org.apache.hadoop.security.Credentials;

/** The witness's calls on file contents. */
public record DataCalls(DistributedFileSystem fs) {
  private static final Map<Integer, Writer> WRITERS = new ConcurrentHashMap<>();
  private static final AtomicInteger LAST_WRITER = new AtomicInteger();

  /** Each has a client, and so a lease, of its own: it can die alone. */
  private record Writer(DistributedFileSystem client, FSDataOutputStream out) {}

  public void write(Path path, byte[] data) throws IOException {
    try (OutputStream out = fs.create(path)) {
      out.write(data);
    }
  }

  public void append(Path path, byte[] data) throws IOException {
    try (OutputStream out = fs.append(path)) {
      out.write(data);
    }
  }

  /** The only append that HDFS allows on an erasure-coded file. */
  public void appendNewBlock(Path path, byte[] data) throws IOException {
    var flags = EnumSet.of(CreateFlag.APPEND, CreateFlag.NEW_BLOCK);
    try (OutputStream out = fs.append(path, flags, 4096, null)) {
      out.write(data);
    }
  }

  /** The tokens that a job gets for this file system: the NameNode's and the KMS's. */
  public void writeTokens(String localPath) throws IOException {
    var credentials = new Credentials();
    fs.addDelegationTokens("hdfs", credentials);
    credentials.writeTokenStorageFile(new Path("file://" + localPath), fs.getConf());
  }

  public byte[] read(Path path) throws IOException {
    try (InputStream in = fs.open(path)) {
      return in.readAllBytes();
    }
  }

  public void writeSeeded(Path path, long seed, long length) throws IOException {
    try (OutputStream out = fs.create(path)) {
      Seeded.write(out, seed, 0, length);
    }
  }

  public long verifySeeded(Path path, long seed) throws IOException {
    try (InputStream in = fs.open(path)) {
      return Seeded.verify(in, seed);
    }
  }

  public String md5(Path path) throws IOException {
    try (InputStream in = fs.open(path)) {
      return DigestUtils.md5Hex(in);
    }
  }

  /** Such as "MD5-of-0MD5-of-512CRC32C:hex": made by the DataNodes from the stored checksums. */
  public String checksum(Path path) throws IOException {
    return fs.getFileChecksum(path).toString();
  }

  /** Compresses a local file by the codec of the path's suffix, in writes of the given size. */
  public void compress(String local, Path path, int writeSize) throws IOException {
    CompressionCodec codec = new CompressionCodecFactory(fs.getConf()).getCodec(path);
    try (InputStream in = new java.io.FileInputStream(local);
        OutputStream out = codec.createOutputStream(fs.create(path))) {
      for (byte[] data; (data = in.readNBytes(writeSize)).length > 0; ) {
        out.write(data);
      }
    }
  }

  public int openWriter(Path path, boolean append) throws IOException {
    var client = (DistributedFileSystem) FileSystem.newInstance(fs.getConf());
    int id = LAST_WRITER.incrementAndGet();
    WRITERS.put(id, new Writer(client, append ? client.append(path) : client.create(path)));
    return id;
  }

  public void hflush(int id, byte[] data) throws IOException {
    WRITERS.get(id).out.write(data);
    WRITERS.get(id).out.hflush();
  }

  public void updateLength(int id) throws IOException {
    var out = (HdfsDataOutputStream) WRITERS.get(id).out;
    out.hsync(EnumSet.of(HdfsDataOutputStream.SyncFlag.UPDATE_LENGTH));
  }

  public void closeWriter(int id) throws IOException {
    Writer writer = WRITERS.remove(id);
    writer.out.close();
    writer.client.close();
  }

  /** Leaves the file open and its lease to expire, as a client that crashed would. */
  public void abandonWriter(int id) throws IOException {
    Writer writer = WRITERS.remove(id);
    writer.client.getClient().closeAllFilesBeingWritten(true);
    writer.client.close();
  }
}

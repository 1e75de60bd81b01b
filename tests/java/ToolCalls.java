import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.io.Reader;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.KeyShell;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.tools.CryptoAdmin;
import org.apache.hadoop.hdfs.tools.DFSAdmin;
import org.apache.hadoop.hdfs.tools.DFSHAAdmin;
import org.apache.hadoop.hdfs.tools.DFSck;
import org.apache.hadoop.hdfs.tools.ECAdmin;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/** Hadoop's command-line tools, run inside the witness, and its daemons' counters. */
public record ToolCalls(DistributedFileSystem fs) {
  private static final ThreadLocal<OutputStream> OUTPUT = new ThreadLocal<>();

  /** Tools print to System.out, and several may run at once. */
  static void captureOutput() {
    PrintStream log = System.err;
    OutputStream byThread =
        new OutputStream() {
          @Override
          public void write(int b) throws IOException {
            write(new byte[] {(byte) b}, 0, 1);
          }

          @Override
          public void write(byte[] bytes, int offset, int length) throws IOException {
            (OUTPUT.get() == null ? log : OUTPUT.get()).write(bytes, offset, length);
          }
        };
    System.setOut(new PrintStream(byThread, true, StandardCharsets.UTF_8));
    System.setErr(System.out);
  }

  /** Runs `hdfs NAME ARGS` and returns what it printed. */
  public String tool(String name, String[] args) throws Exception {
    Configuration conf = new Configuration(fs.getConf());
    Tool tool =
        switch (name) {
          case "dfs" -> new FsShell(conf);
          case "dfsadmin" -> new DFSAdmin(conf);
          case "haadmin" -> new DFSHAAdmin();
          case "ec" -> new ECAdmin(conf);
          case "crypto" -> new CryptoAdmin(conf);
          case "key" -> new KeyShell();
          case "fsck" -> new DFSck(conf);
          default -> throw new IOException("no tool " + name);
        };
    ByteArrayOutputStream output = new ByteArrayOutputStream();
    OUTPUT.set(output);
    int status = ToolRunner.run(conf, tool, args);
    String printed = output.toString(StandardCharsets.UTF_8);
    if (status != 0) {
      throw new IOException(name + " ended with " + status + ": " + printed);
    }
    return printed;
  }

  public JsonElement jmx(int httpPort, String bean) throws IOException {
    URL url = new URL("http://127.0.0.1:" + httpPort + "/jmx?qry=" + bean);
    try (Reader in = new InputStreamReader(url.openStream(), StandardCharsets.UTF_8)) {
      return JsonParser.parseReader(in).getAsJsonObject().getAsJsonArray("beans").get(0);
    }
  }
}

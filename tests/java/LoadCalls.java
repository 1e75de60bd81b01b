import java.io.IOException;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.commons.io.IOUtils;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;

/** The witness's calls on many files at once. File i is DIR/i, and holds the bytes of seed i. */
public record LoadCalls(DistributedFileSystem fs) {
  interface Job {
    void run(int index) throws Exception;
  }

  /** Runs jobs 0 to count - 1 on some threads, and returns the errors. */
  static List<String> attempt(int count, int threads, Job job) throws Exception {
    AtomicInteger next = new AtomicInteger();
    ConcurrentLinkedQueue<String> errors = new ConcurrentLinkedQueue<>();
    Runnable work =
        () -> {
          for (int i; (i = next.getAndIncrement()) < count; ) {
            try {
              job.run(i);
            } catch (Exception | OutOfMemoryError e) {
              errors.add(i + ": " + e);
            }
          }
        };
    List<Thread> workers = new ArrayList<>();
    for (int i = 0; i < threads; i++) {
      // A new thread inherits the user of the call.
      workers.add(new Thread(work));
      workers.get(i).start();
    }
    for (Thread worker : workers) {
      worker.join();
    }
    return List.copyOf(errors);
  }

  static void inParallel(int count, int threads, Job job) throws Exception {
    List<String> errors = attempt(count, threads, job);
    if (!errors.isEmpty()) {
      throw new IOException(errors.size() + " of " + count + " failed, first " + errors.get(0));
    }
  }

  /** With one thread the files appear in order. */
  public void createMany(Path dir, int count, int length, int threads) throws Exception {
    inParallel(count, threads, i -> new DataCalls(fs).writeSeeded(new Path(dir, "" + i), i, length));
  }

  /** One transaction each, so the quickest way to many entries or a long edit log. */
  public void mkdirMany(Path dir, int count, int threads) throws Exception {
    inParallel(count, threads, i -> fs.mkdirs(new Path(dir, "" + i)));
  }

  /** Like createMany, but carries on after errors and returns them. */
  public List<String> attemptMany(Path dir, int count, int length, int threads) throws Exception {
    DataCalls data = new DataCalls(fs);
    return attempt(count, threads, i -> data.writeSeeded(new Path(dir, "" + i), i, length));
  }

  /** Has all the files open for writing at once, then closes them. Returns the errors. */
  public List<String> holdMany(Path dir, int count, int length, int threads) throws Exception {
    OutputStream[] open = new OutputStream[count];
    Job begin =
        i -> {
          OutputStream out = fs.create(new Path(dir, "" + i));
          Seeded.write(out, i, 0, length);
          open[i] = out;
        };
    List<String> errors = new ArrayList<>(attempt(count, threads, begin));
    errors.addAll(attempt(count, threads, i -> IOUtils.close(open[i])));
    return errors;
  }

  public void verifyMany(Path dir, int count, int length) throws Exception {
    inParallel(
        count,
        8,
        i -> {
          long found = new DataCalls(fs).verifySeeded(new Path(dir, "" + i), i);
          if (found != length) {
            throw new IOException(found + " bytes, not " + length);
          }
        });
  }
}

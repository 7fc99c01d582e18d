import java.io.*;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory;
import org.apache.qpid.jms.JmsConnectionFactory;

/** The Java side of a load. ../clients/java.ts gives it a command on each line, and it answers each with a line. */
public final class Driver {
  private final Path path;
  private final int perSend;
  private final Thread sender;
  private final AtomicLong received = new AtomicLong();
  private final List<Double> latenciesMs = Collections.synchronizedList(new ArrayList<>());
  private volatile boolean sending = true;
  private long sent;

  /** The words are: start CLIENT URL NAME SHAPE BODY_BYTES WINDOW RATE PER_SEND. A rate of 0 means as fast as it goes. */
  private Driver(String[] words) throws Exception {
    String url = words[2], name = words[3], shape = words[4];
    int bodyBytes = Integer.parseInt(words[5]), window = Integer.parseInt(words[6]), rate = Integer.parseInt(words[7]);
    perSend = Integer.parseInt(words[8]);
    path = switch (words[1]) {
      case "kafka" -> new KafkaPath(url, name);
      case "artemis" -> new JmsPath(new ActiveMQConnectionFactory(url), name, shape, perSend);
      default -> new JmsPath(new JmsConnectionFactory(url), name, shape, perSend);
    };
    path.consume(body -> {
      if (body.length != bodyBytes) Path.fail(new Exception("A body arrived with " + body.length + " bytes."));
      if (rate > 0) latenciesMs.add((System.nanoTime() - ByteBuffer.wrap(body).getLong()) / 1e6);
      received.incrementAndGet();
    });
    byte[][] bodies = new byte[256][bodyBytes];
    for (byte[] body : bodies) new Random().nextBytes(body);
    sender = new Thread(() -> {
      try {
        if (rate > 0) sendPaced(bodies[0], rate);
        else sendWindowed(bodies, window);
      } catch (Exception cause) {
        Path.fail(cause);
      }
    });
    sender.start();
  }

  private void sendWindowed(byte[][] bodies, int window) throws Exception {
    Semaphore room = new Semaphore(window);
    for (; sending; sent++) {
      room.acquire();
      long startNs = sent % window == 0 ? System.nanoTime() : 0;
      path.send(bodies[(int) (sent % bodies.length)], sent, () -> {
        if (startNs != 0) latenciesMs.add((System.nanoTime() - startNs) / 1e6);
        room.release();
      });
    }
    room.acquire(window);
  }

  /** Like Node.js's timers, it wakes about once a millisecond. */
  private void sendPaced(byte[] model, int rate) throws Exception {
    for (long startNs = System.nanoTime(); sending; LockSupport.parkNanos(1_000_000)) {
      for (long dueNs; (dueNs = startNs + sent * 1_000_000_000L / rate) <= System.nanoTime() && sending; sent++) {
        path.send(ByteBuffer.wrap(model.clone()).putLong(dueNs).array(), sent, () -> {});
      }
    }
  }

  private String sample() {
    synchronized (latenciesMs) {
      String answer = "{\"received\": " + received.get() + ", \"latenciesMs\": " + latenciesMs + "}";
      latenciesMs.clear();
      return answer;
    }
  }

  private void finish() throws Exception {
    sending = false;
    sender.join();
    for (int waited = 0; received.get() != sent * perSend; Thread.sleep(100)) {
      if (++waited > 3000) throw new Exception(received.get() + " of " + sent * perSend + " messages have arrived.");
    }
    path.close();
  }

  public static void main(String[] arguments) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, cause) -> Path.fail(cause));
    // Libraries log there.
    PrintStream answers = System.out;
    System.setOut(System.err);
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
    Driver driver = null;
    for (String line; (line = commands.readLine()) != null; ) {
      if (line.startsWith("start")) driver = new Driver(line.split(" "));
      if (line.equals("finish")) driver.finish();
      answers.println(line.equals("sample") ? driver.sample() : "{}");
    }
    System.exit(0);
  }
}

package relais;

import static org.junit.jupiter.api.Assertions.*;

import jakarta.jms.*;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class FailoverTest extends Fixture {
  final List<Exception> errors = new CopyOnWriteArrayList<>();

  /** Sends numbers until a while after the fault has ended. Then it sends -1. */
  FutureTask<Integer> load(Connection own, FutureTask<String> fault, boolean isPipelined) throws JMSException {
    own.setExceptionListener(errors::add);
    return spawn(new FutureTask<>(() -> {
      Session sending = own.createSession();
      MessageProducer sender = sending.createProducer(queue);
      int count = 0;
      for (int roundsLeft = 3; roundsLeft > 0; roundsLeft -= fault.isDone() ? 1 : 0) {
        if (count == 500) spawn(fault);
        CompletableFuture<?>[] round = new CompletableFuture<?>[100];
        for (int index = 0; index < round.length; index++) {
          Message message = sending.createTextMessage("" + count++);
          if (isPipelined) sender.send(message, completing(round[index] = new CompletableFuture<>()));
          else sender.send(message);
        }
        if (isPipelined) CompletableFuture.allOf(round).get();
      }
      sender.send(sending.createTextMessage("-1"));
      return count;
    }));
  }

  static <T> FutureTask<T> spawn(FutureTask<T> task) {
    new Thread(task).start();
    return task;
  }

  static CompletionListener completing(CompletableFuture<?> future) {
    return new CompletionListener() {
      public void onCompletion(Message message) {
        future.complete(null);
      }

      public void onException(Message message, Exception error) {
        future.completeExceptionally(error);
      }
    };
  }

  static int numberOf(Message message) throws JMSException {
    return Integer.parseInt(message.getBody(String.class));
  }

  @Test
  void aShardsFailoverIsInvisible() throws Exception {
    MessageConsumer consumer = session.createConsumer(queue);
    connection.setExceptionListener(errors::add);
    FutureTask<String> fault = new FutureTask<>(() -> ask("kill-primary"));
    FutureTask<Integer> sent = load(connect(""), fault, true);
    int count = 0;
    for (int number; (number = numberOf(next(consumer))) >= 0; ) assertEquals(count++, number);
    fault.get();
    assertEquals(sent.get(), count);
    expectOnly(consumer);
    assertEquals(List.of(), errors);
    ask("await-empty");
  }

  @Test
  void killingConnectionManagersLosesNothing() throws Exception {
    String url = "failover:(" + String.join(",", MANAGERS) + ")?failover.maxReconnectDelay=200";
    connection.close();
    MessageConsumer consumer = connectTo(url).createSession().createConsumer(queue);
    FutureTask<String> fault = new FutureTask<>(() -> ask("kill-managers"));
    // Qpid JMS fails a send with a listener when the connection breaks, and repeats one that blocks.
    FutureTask<Integer> sent = load(connectTo(url), fault, false);
    Set<Integer> numbers = new HashSet<>();
    while (!numbers.contains(-1) || numbers.size() <= sent.get()) {
      Message message = next(consumer);
      // An acknowledgement can be lost with its connection, but a second copy in the queue would come unmarked.
      assertTrue(numbers.add(numberOf(message)) || message.getJMSRedelivered());
    }
    fault.get();
    assertEquals(List.of(), errors);
  }

  /** The first address is a relay, which cuts the connection instead of passing the broker's answer on. */
  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aResendIsStoredOnceIfItHasAnId(boolean hasId) throws Exception {
    Session own = connectTo("failover:(" + ask("relay") + "," + MANAGERS[1] + ")").createSession();
    MessageProducer sender = own.createProducer(queue);
    sender.setDisableMessageID(!hasId);
    sender.send(own.createTextMessage("cut here"));
    expectOnly(session.createConsumer(queue), hasId ? new String[] {"cut here"} : new String[] {"cut here", "cut here"});
  }
}

package relais;

import static org.junit.jupiter.api.Assertions.*;

import jakarta.jms.*;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class QueuesTest extends Fixture {
  @Test
  void selectors() throws Exception {
    Message wanted = session.createTextMessage("wanted");
    wanted.setJMSType("order");
    wanted.setDoubleProperty("total", 100.5);
    wanted.setStringProperty("JMSXGroupID", "g");
    wanted.setIntProperty("JMSXGroupSeq", 2);
    send(queue, "other");
    producer.send(queue, wanted);
    String selector = "total > 100 AND JMSType = 'order' AND JMSDeliveryMode = 'PERSISTENT' AND JMSPriority = 4"
        + " AND JMSXGroupID = 'g' AND JMSXGroupSeq = 2 AND JMSMessageID = '" + wanted.getJMSMessageID() + "'";
    expectOnly(session.createConsumer(queue, selector), "wanted");
    expectOnly(session.createConsumer(queue), "other");
    Session unchecked = connect("?jms.validateSelector=false").createSession();
    assertThrows(JMSException.class, () -> unchecked.createConsumer(queue, "total >"));
  }

  @Test
  void browsing() throws Exception {
    assertFalse(session.createBrowser(queue).getEnumeration().hasMoreElements());
    Session batch = connection.createSession(Session.SESSION_TRANSACTED);
    MessageProducer filler = batch.createProducer(queue);
    for (int number = 0; number < 2500; number++) {
      Message message = batch.createTextMessage("" + number);
      message.setIntProperty("number", number);
      filler.send(message);
    }
    batch.commit();
    int count = 0;
    for (var all = session.createBrowser(queue).getEnumeration(); all.hasMoreElements(); count++)
      assertEquals(count, ((Message) all.nextElement()).getIntProperty("number"));
    assertEquals(2500, count);
    var last = session.createBrowser(queue, "number = 2499").getEnumeration();
    assertEquals("2499", ((TextMessage) last.nextElement()).getText());
    assertFalse(last.hasMoreElements());
    expect(session.createConsumer(queue), "0");
  }

  @Test
  void deliveryDelay() throws Exception {
    Message delayed = session.createTextMessage("delayed");
    producer.setDeliveryDelay(3_600_000);
    send(queue, "much later");
    producer.setDeliveryDelay(300);
    producer.send(queue, delayed);
    MessageConsumer consumer = session.createConsumer(queue);
    assertEquals(delayed.getJMSDeliveryTime(), next(consumer).getJMSDeliveryTime());
    assertTrue(System.currentTimeMillis() >= delayed.getJMSDeliveryTime());
    expectOnly(consumer);
  }

  @Test
  void expiryIsTheBrokersDoing() throws Exception {
    producer.send(queue, session.createTextMessage("expired"), DeliveryMode.PERSISTENT, 4, 1);
    Thread.sleep(20);
    send(queue, "kept");
    expectOnly(connect("?jms.localMessageExpiry=false").createSession().createConsumer(queue), "kept");
  }

  @Test
  void priority() throws Exception {
    for (int priority : new int[] {0, 9, 4})
      producer.send(queue, session.createTextMessage("" + priority), DeliveryMode.PERSISTENT, priority, 0);
    expectOnly(session.createConsumer(queue), "9", "4", "0");
  }

  @Test
  void groupsKeepTheirOrderOnAClusteredQueue() throws Exception {
    ask("cluster");
    LinkedBlockingQueue<Message> arrived = new LinkedBlockingQueue<>();
    for (String manager : MANAGERS)
      connectTo(manager).createSession().createConsumer(queue).setMessageListener(arrived::add);
    for (int number = 0; number < 120; number++) {
      Message message = session.createMessage();
      message.setStringProperty("JMSXGroupID", "group-" + number % 12);
      message.setIntProperty("JMSXGroupSeq", number / 12 + 1);
      producer.send(queue, message);
    }
    Map<String, Integer> counts = new HashMap<>();
    for (int left = 120; left > 0; left--) {
      Message message = arrived.poll(PATIENCE_MS, TimeUnit.MILLISECONDS);
      assertEquals(counts.merge(message.getStringProperty("JMSXGroupID"), 1, Integer::sum),
          message.getIntProperty("JMSXGroupSeq"));
    }
    ask("await-empty");
  }

  @Test
  void prefetchZeroTakesEachMessageOfAClusteredQueueOnce() throws Exception {
    ask("cluster");
    for (int number = 0; number < 30; number++) {
      Message message = session.createTextMessage("" + number);
      message.setStringProperty("JMSXGroupID", "" + number);
      producer.send(queue, message);
    }
    MessageConsumer consumer = connect("?jms.prefetchPolicy.all=0").createSession().createConsumer(queue);
    Set<String> texts = new HashSet<>();
    for (int left = 30; left > 0; left--) {
      Message message = next(consumer);
      assertTrue(texts.add(message.getBody(String.class)));
      assertFalse(message.getJMSRedelivered());
    }
    expectOnly(consumer);
  }

  @Test
  void prefetchZeroHoldsNothingBack() throws Exception {
    Session pulling = connect("?jms.prefetchPolicy.all=0").createSession();
    List<MessageConsumer> consumers = List.of(pulling.createConsumer(queue), pulling.createConsumer(queue));
    assertNull(consumers.get(0).receive(20));
    send(queue, "0", "1", "2", "3");
    for (int number = 0; number < 4; number++)
      assertEquals("" + number, consumers.get(number % 2).receiveNoWait().getBody(String.class));
  }

  @Test
  void receiveNoWaitFindsWhatHasBeenSent() throws Exception {
    MessageConsumer consumer = session.createConsumer(queue);
    for (int number = 0; number < 50; number++) {
      assertNull(consumer.receiveNoWait());
      send(queue, "" + number);
      assertEquals("" + number, consumer.receiveNoWait().getBody(String.class));
    }
  }

  @Test
  void whatWasOnlyPrefetchedIsNotRedelivered() throws Exception {
    for (int number = 0; number < 15; number++) send(queue, "" + number);
    for (int number = 0; number < 15; number++) {
      Connection own = number % 3 == 0 ? connect("") : connection;
      Session brief = own.createSession();
      MessageConsumer consumer = brief.createConsumer(queue);
      Message message = next(consumer);
      assertEquals(List.of("" + number, false), List.of(message.getBody(String.class), message.getJMSRedelivered()));
      (number % 3 == 0 ? own : number % 3 == 1 ? brief : consumer).close();
    }
  }

  /** 100 and 101 are Qpid's modes without acknowledgements, and with one for each message. */
  @ParameterizedTest
  @ValueSource(ints = {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, Session.CLIENT_ACKNOWLEDGE, 100, 101})
  void acknowledgedMessagesAreGone(int mode) throws Exception {
    send(queue, "a", "b");
    try (Session own = connection.createSession(mode)) {
      MessageConsumer consumer = own.createConsumer(queue);
      for (int left = 2; left > 0; left--) next(consumer).acknowledge();
    }
    expectOnly(session.createConsumer(queue));
  }

  @Test
  void recoverAndCloseRedeliver() throws Exception {
    send(queue, "a", "b", "c");
    try (Session own = connection.createSession(Session.CLIENT_ACKNOWLEDGE)) {
      MessageConsumer consumer = own.createConsumer(queue);
      next(consumer).acknowledge();
      expect(consumer, "b");
      own.recover();
      assertTrue(next(consumer).getJMSRedelivered());
    }
    MessageConsumer consumer = session.createConsumer(queue);
    List<Object> seen = new ArrayList<>();
    for (Message each : List.of(next(consumer), next(consumer)))
      seen.add(each.getBody(String.class) + " " + each.getJMSRedelivered());
    assertEquals(List.of("b true", "c false"), seen);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void requestAndReplyAcrossConnectionManagers(boolean isTopic) throws Exception {
    Destination replies = isTopic ? session.createTemporaryTopic() : session.createTemporaryQueue();
    MessageConsumer requester = session.createConsumer(replies);
    Message request = session.createMessage();
    request.setJMSReplyTo(replies);
    producer.send(queue, request);
    Session other = connectTo(MANAGERS[1]).createSession();
    Destination replyTo = next(other.createConsumer(queue)).getJMSReplyTo();
    assertEquals(replies, replyTo);
    MessageProducer replier = other.createProducer(replyTo);
    replier.send(other.createTextMessage("reply"));
    expect(requester, "reply");
    requester.close();
    if (replies instanceof TemporaryTopic temporary) temporary.delete();
    else ((TemporaryQueue) replies).delete();
    assertThrows(InvalidDestinationException.class, () -> replier.send(other.createMessage()));
  }

  @Test
  void refusalsHaveTheirExceptions() throws Exception {
    assertThrows(InvalidDestinationException.class, () -> session.createConsumer(session.createQueue("a b")));
    assertThrows(InvalidDestinationException.class, () -> session.createProducer(session.createTopic("a.*")));
    ask("limit");
    send(queue, "fits");
    assertThrows(ResourceAllocationException.class, () -> send(queue, "too many"));
  }
}

package relais;

import static org.junit.jupiter.api.Assertions.*;

import jakarta.jms.*;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class TransactionsTest extends Fixture {
  Session transacted;

  @BeforeEach
  void begin() throws JMSException {
    transacted = connection.createSession(Session.SESSION_TRANSACTED);
  }

  @Test
  void sendsAndReceivesTakeEffectTogether() throws Exception {
    MessageConsumer out = session.createConsumer(topic);
    MessageConsumer in = transacted.createConsumer(queue);
    MessageProducer forwarder = transacted.createProducer(topic);
    send(queue, "a", "b", "c");
    expect(in, "a", "b");
    forwarder.send(transacted.createTextMessage("rolled back"));
    transacted.rollback();
    for (List<Object> expected : List.<List<Object>>of(List.of("a", 2), List.of("b", 2), List.of("c", 1))) {
      Message message = in.receiveNoWait();
      assertEquals(expected, List.of(message.getBody(String.class), message.getIntProperty("JMSXDeliveryCount")));
    }
    forwarder.send(transacted.createTextMessage("committed"));
    expectOnly(out);
    transacted.commit();
    expectOnly(out, "committed");
    transacted.close();
    expectOnly(session.createConsumer(queue));
  }

  @Test
  void aConsumerMayCloseBeforeTheCommit() throws Exception {
    send(queue, "a", "b");
    try (MessageConsumer consumer = transacted.createConsumer(queue)) {
      expect(consumer, "a");
    }
    transacted.commit();
    expectOnly(session.createConsumer(queue), "b");
  }

  @Test
  void closingRollsBack() throws Exception {
    send(queue, "a");
    expect(transacted.createConsumer(queue), "a");
    transacted.createProducer(queue).send(transacted.createTextMessage("never"));
    transacted.close();
    expectOnly(session.createConsumer(queue), "a");
  }

  @Test
  void aRefusedSendFailsTheCommit() throws Exception {
    ask("limit");
    MessageProducer own = transacted.createProducer(queue);
    for (String text : List.of("fits", "too many")) own.send(transacted.createTextMessage(text));
    assertThrows(TransactionRolledBackException.class, transacted::commit);
    own.send(transacted.createTextMessage("next"));
    transacted.commit();
    expectOnly(session.createConsumer(queue), "next");
  }

  @Test
  void aMessageThatKeepsFailingBecomesADeadLetter() throws Exception {
    ask("two-attempts");
    send(queue, "poison");
    MessageConsumer consumer = transacted.createConsumer(queue);
    for (int left = 2; left > 0; left--) {
      expect(consumer, "poison");
      transacted.rollback();
    }
    Message dead = next(session.createConsumer(session.createQueue(name + ".dlq")));
    assertEquals("rollback", dead.getStringProperty("JMS_RelaisReason"));
    assertEquals("queue:" + name, dead.getStringProperty("JMS_RelaisOrigin"));
  }
}

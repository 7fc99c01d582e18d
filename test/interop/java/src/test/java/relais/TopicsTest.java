package relais;

import static org.junit.jupiter.api.Assertions.*;

import jakarta.jms.*;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class TopicsTest extends Fixture {
  @Test
  void wildcardsAndNoLocal() throws Exception {
    MessageConsumer all = session.createConsumer(session.createTopic(name + ".>"));
    MessageConsumer foreign = session.createConsumer(topic, null, true);
    send(topic, "own");
    connect("").createSession().createProducer(topic).send(session.createTextMessage("foreign"));
    assertEquals(topic, next(all).getJMSDestination());
    expectOnly(all, "foreign");
    expectOnly(foreign, "foreign");
  }

  @Test
  void durableSubscription() throws Exception {
    try (Connection first = connect("?jms.clientID=" + name)) {
      first.createSession().createDurableSubscriber(topic, "audit", "JMSPriority = 4", false).close();
    }
    send(topic, "kept");
    producer.send(topic, session.createMessage(), DeliveryMode.PERSISTENT, 5, 0);
    Session own = connectTo(MANAGERS[1] + "?jms.clientID=" + name).createSession();
    try (MessageConsumer consumer = own.createDurableSubscriber(topic, "audit", "JMSPriority = 4", false)) {
      expectOnly(consumer, "kept");
    }
    send(topic, "dropped");
    own.unsubscribe("audit");
    assertThrows(InvalidDestinationException.class, () -> own.unsubscribe("audit"));
    expectOnly(own.createDurableSubscriber(topic, "audit", "JMSPriority = 4", false));
  }

  @ParameterizedTest
  @CsvSource({"false,false", "false,true", "true,false", "true,true"})
  void sharedSubscription(boolean isDurable, boolean hasClientId) throws Exception {
    String options = "?jms.prefetchPolicy.all=0" + (hasClientId ? "&jms.clientID=" + name : "");
    Connection first = connect(options);
    List<Session> sessions = List.of(first.createSession(),
        (hasClientId ? first : connectTo(MANAGERS[1] + options)).createSession());
    List<MessageConsumer> consumers = List.of(share(sessions.get(0), isDurable), share(sessions.get(1), isDurable));
    send(topic, "a", "b");
    Set<String> texts = new HashSet<>();
    for (MessageConsumer consumer : consumers) texts.add(next(consumer).getBody(String.class));
    assertEquals(Set.of("a", "b"), texts);
    consumers.get(0).close();
    if (isDurable) assertThrows(JMSException.class, () -> sessions.get(0).unsubscribe(name));
    assertThrows(JMSException.class, () -> (isDurable
        ? sessions.get(0).createSharedDurableConsumer(topic, name, "other = 1")
        : sessions.get(0).createSharedConsumer(topic, name, "other = 1")).close());
    consumers.get(1).close();
    send(topic, "later");
    try (MessageConsumer again = share(sessions.get(1), isDurable)) {
      expectOnly(again, isDurable ? new String[] {"later"} : new String[0]);
    }
    if (isDurable) sessions.get(0).unsubscribe(name);
  }

  MessageConsumer share(Session own, boolean isDurable) throws JMSException {
    return isDurable ? own.createSharedDurableConsumer(topic, name) : own.createSharedConsumer(topic, name);
  }

  @Test
  void aClientIdHasOneConnection() throws Exception {
    Connection first = connect("?jms.clientID=" + name);
    assertThrows(InvalidClientIDException.class, () -> connectTo(MANAGERS[1] + "?jms.clientID=" + name));
    first.close();
    assertEquals(name, connectTo(MANAGERS[1] + "?jms.clientID=" + name).getClientID());
  }
}

package relais;

import static org.junit.jupiter.api.Assertions.*;

import jakarta.jms.*;
import java.net.URI;
import java.net.http.*;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.*;

/** A connection, a session and fresh destinations for each test. */
abstract class Fixture {
  static final String[] MANAGERS = System.getenv("RELAIS_AMQP").split(",");
  static final long PATIENCE_MS = 30_000;
  private static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  final String name = "jms-" + UUID.randomUUID();
  private final List<Connection> opened = new ArrayList<>();
  Connection connection;
  Session session;
  Queue queue;
  Topic topic;
  MessageProducer producer;

  @BeforeEach
  void open() throws JMSException {
    connection = connect("");
    session = connection.createSession();
    queue = session.createQueue(name);
    topic = session.createTopic(name + ".eu");
    producer = session.createProducer(null);
  }

  @AfterEach
  void close() throws JMSException {
    for (Connection each : opened) each.close();
  }

  Connection connect(String options) throws JMSException {
    return connectTo(MANAGERS[0] + options);
  }

  Connection connectTo(String url) throws JMSException {
    return start(new JmsConnectionFactory(url).createConnection());
  }

  Connection start(Connection fresh) throws JMSException {
    opened.add(fresh);
    fresh.start();
    return fresh;
  }

  void send(Destination destination, String... texts) throws JMSException {
    for (String text : texts) producer.send(destination, session.createTextMessage(text));
  }

  Message passOn(Message message) throws JMSException {
    producer.send(queue, message);
    try (MessageConsumer consumer = session.createConsumer(queue)) {
      return next(consumer);
    }
  }

  static Message next(MessageConsumer consumer) throws JMSException {
    Message message = consumer.receive(PATIENCE_MS);
    assertNotNull(message, "No message came.");
    return message;
  }

  static void expect(MessageConsumer consumer, String... texts) throws JMSException {
    for (String text : texts) assertEquals(text, next(consumer).getBody(String.class));
  }

  /** A drain makes this certain, with no wait. */
  static void expectOnly(MessageConsumer consumer, String... texts) throws JMSException {
    expect(consumer, texts);
    assertNull(consumer.receiveNoWait());
  }

  /** Has jms.test.ts do something to the cluster, or with the TypeScript client. */
  String ask(String action) throws Exception {
    URI uri = URI.create(System.getenv("RELAIS_CONTROL") + "/" + action + "/" + name);
    HttpResponse<String> response = HTTP.send(HttpRequest.newBuilder(uri).build(), HttpResponse.BodyHandlers.ofString());
    assertEquals(200, response.statusCode(), response.body());
    return response.body();
  }
}

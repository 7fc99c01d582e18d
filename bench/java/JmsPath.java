import jakarta.jms.*;
import java.util.function.Consumer;

/** `shape` is "queue", "transactions" or "selectors", as in ../scenarios.ts. */
final class JmsPath implements Path {
  private static final int REGIONS = 10;
  private final Connection producing;
  private final Connection receiving;
  private final Session session;
  private final MessageProducer producer;
  private final Destination destination;
  private final String name;
  private final int perSend;

  JmsPath(ConnectionFactory factory, String name, String shape, int perSend) throws JMSException {
    this.name = name;
    this.perSend = perSend;
    producing = factory.createConnection();
    receiving = factory.createConnection();
    receiving.setClientID(name);
    session = producing.createSession(shape.equals("transactions") ? Session.SESSION_TRANSACTED : Session.AUTO_ACKNOWLEDGE);
    destination = shape.equals("selectors") ? session.createTopic(name) : session.createQueue(name);
    producer = session.createProducer(destination);
  }

  @Override
  public void send(byte[] body, long number, Runnable onConfirm) throws JMSException {
    if (session.getTransacted()) {
      for (int count = 0; count < perSend; count++) producer.send(messageOf(body, number));
      session.commit();
      onConfirm.run();
      return;
    }
    producer.send(messageOf(body, number), new CompletionListener() {
      @Override
      public void onCompletion(Message message) {
        onConfirm.run();
      }

      @Override
      public void onException(Message message, Exception cause) {
        Path.fail(cause);
      }
    });
  }

  @Override
  public void consume(Consumer<byte[]> onBody) throws JMSException {
    // This mode lets a client gather its acks, which is its fastest way.
    Session reading = receiving.createSession(Session.DUPS_OK_ACKNOWLEDGE);
    MessageListener listener = message -> {
      try {
        onBody.accept(message.getBody(byte[].class));
      } catch (JMSException cause) {
        Path.fail(cause);
      }
    };
    if (destination instanceof Topic topic) {
      for (int region = 0; region < REGIONS; region++) {
        reading.createDurableConsumer(topic, name + region, "region = 'region" + region + "'", false).setMessageListener(listener);
      }
    } else reading.createConsumer(destination).setMessageListener(listener);
    receiving.start();
  }

  @Override
  public void close() throws JMSException {
    producing.close();
    receiving.close();
  }

  private Message messageOf(byte[] body, long number) throws JMSException {
    BytesMessage message = session.createBytesMessage();
    message.writeBytes(body);
    if (destination instanceof Topic) message.setStringProperty("region", "region" + number % REGIONS);
    return message;
  }
}

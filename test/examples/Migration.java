import jakarta.jms.*;
import javax.naming.InitialContext;

/** The Java side of docs/migration.md, with that page's jndi.properties on its class path. */
public class Migration {
  public static void main(String[] args) throws Exception {
    var names = new InitialContext();
    var orders = (Queue) names.lookup("jms/orders");
    var sales = (Topic) names.lookup("jms/sales");
    try (var connection = ((ConnectionFactory) names.lookup("ConnectionFactory")).createConnection()) {
      var session = connection.createSession(Session.SESSION_TRANSACTED);
      var producer = session.createProducer(null);
      var virtualTopic = session.createTopic("VirtualTopic.Orders");
      session.createSharedDurableConsumer(virtualTopic, "A").close();
      session.createSharedDurableConsumer(sales, "large", "total > 1000").close();

      for (int total : new int[] {20, 5000}) {
        var message = session.createTextMessage("total " + total);
        message.setIntProperty("total", total);
        message.setStringProperty("_HQ_LVQ_NAME", "latest");
        for (var destination : new Destination[] {orders, sales, virtualTopic}) producer.send(destination, message);
        session.commit();
      }

      long hourMs = 3_600_000;
      var reminders = session.createQueue("reminders");
      sendWith(session, reminders, "AMQ_SCHEDULED_DELAY", hourMs);
      sendWith(session, reminders, "_HQ_SCHED_DELIVERY", System.currentTimeMillis() + hourMs);
      producer.setDeliveryDelay(hourMs);
      producer.send(reminders, session.createTextMessage("later"));
      session.commit();

      for (int attempt = 0; attempt < 2; attempt++) sendWith(session, session.createQueue("once"), "_HQ_DUPL_ID", "a");

      try {
        sendWith(session, reminders, "AMQ_SCHEDULED_CRON", "0 * * * *");
      } catch (JMSException refusal) {
        System.out.println("A cron schedule is refused.");
      }

      try {
        sendWith(session, session.createQueue("orders,topic://audit"), "total", 1);
      } catch (JMSException refusal) {
        System.out.println("A composite name is refused.");
      }
    }
  }

  private static void sendWith(Session session, Queue queue, String property, Object value) throws JMSException {
    var message = session.createTextMessage(property);
    message.setObjectProperty(property, value);
    session.createProducer(queue).send(message);
    session.commit();
  }
}

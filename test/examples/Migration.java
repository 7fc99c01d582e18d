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

      producer.setDeliveryDelay(3_600_000);
      producer.send(session.createQueue("reminders"), session.createTextMessage("later"));
      session.commit();

      try {
        session.createProducer(session.createQueue("orders,topic://audit")).send(session.createMessage());
        session.commit();
      } catch (JMSException refusal) {
        System.out.println("A composite name is refused.");
      }
    }
  }
}

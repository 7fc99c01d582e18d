package relais;

import static org.junit.jupiter.api.Assertions.*;

import jakarta.jms.*;
import java.util.Properties;
import javax.naming.Context;
import javax.naming.InitialContext;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.junit.jupiter.api.Test;

class AccessTest extends Fixture {
  /** A cluster with TLS and users. */
  static final String SECURE = System.getenv("RELAIS_SECURE_AMQP");

  @Test
  void loginsAndRightsOverTls() throws Exception {
    JmsConnectionFactory factory = new JmsConnectionFactory(SECURE);
    assertThrows(JMSSecurityException.class, () -> start(factory.createConnection()));
    assertThrows(JMSSecurityException.class, () -> start(factory.createConnection("shop", "wrong")));
    Session shop = start(factory.createConnection("shop", "größe")).createSession();
    Queue orders = shop.createQueue("orders");
    shop.createProducer(orders).send(shop.createTextMessage(name));
    expect(shop.createConsumer(orders), name);
    Queue secret = shop.createQueue("secret");
    assertThrows(JMSSecurityException.class, () -> shop.createProducer(secret));
    assertThrows(JMSSecurityException.class, () -> shop.createProducer(null).send(secret, shop.createMessage()));
    assertThrows(JMSSecurityException.class, () -> shop.createConsumer(secret));
    assertThrows(JMSSecurityException.class, () -> shop.createBrowser(secret).getEnumeration().hasMoreElements());
  }

  @Test
  void aClientCertificateLogsIn() throws Exception {
    Session truck = connectTo(System.getenv("RELAIS_CERTIFIED_AMQP")).createSession();
    truck.createProducer(truck.createQueue("secret")).send(truck.createMessage());
    assertThrows(JMSSecurityException.class, () -> truck.createProducer(truck.createQueue("orders")));
  }

  @Test
  void jndi() throws Exception {
    Properties environment = new Properties();
    String file = ask("jndi");
    environment.load(new java.io.FileInputStream(file));
    Context context = new InitialContext(environment);
    Connection found = start(((ConnectionFactory) context.lookup("jms/broker")).createConnection());
    assertEquals("a&b=c +é%20${d} " + name, found.getClientID());
    assertEquals(queue, context.lookup("jms/orders"));
    assertEquals(topic, context.lookup("größe =:#\\ 🚚"));
    send(queue, "found");
    expect(found.createSession().createConsumer((Queue) context.lookup("jms/orders")), "found");
  }
}

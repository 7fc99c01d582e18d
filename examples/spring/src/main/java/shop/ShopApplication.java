package shop;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.Message;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.CommandLineRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.jms.core.JmsTemplate;

@SpringBootApplication
public class ShopApplication {
  public static void main(String[] args) {
    SpringApplication.run(ShopApplication.class, args).close();
  }

  /**
   * The only code that knows which JMS client is in use. Boot takes a CachingConnectionFactory off for listeners, and a
   * template on one would therefore send outside their transactions.
   */
  @Bean
  ConnectionFactory connectionFactory(@Value("${shop.broker-url}") String url) {
    return new JmsConnectionFactory(url);
  }

  @Bean
  CommandLineRunner customer(JmsTemplate jms) {
    return args -> {
      Message quote = jms.sendAndReceive("shop.quotes", session -> session.createTextMessage("teapot"));
      System.out.println("quote: " + quote.getBody(String.class));

      jms.convertAndSend("shop.orders", "teapot");
      System.out.println("invoice: " + jms.receiveAndConvert("shop.invoices"));
    };
  }
}

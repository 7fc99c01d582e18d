package shop;

import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Component;

@Component
class BackOffice {
  private final JmsTemplate jms;

  BackOffice(JmsTemplate jms) {
    this.jms = jms;
  }

  /** Spring sends the result to the request's JMSReplyTo. */
  @JmsListener(destination = "shop.quotes")
  String quote(String item) {
    return item + " costs 25 EUR";
  }

  /** The template joins the listener's transaction, so the failed attempt's invoice is never delivered. */
  @JmsListener(destination = "shop.orders")
  void bill(String item, @Header("JMSXDeliveryCount") int attempt) {
    System.out.println("billing: " + item + ", attempt " + attempt);
    jms.convertAndSend("shop.invoices", item + ", from attempt " + attempt);
    if (attempt == 1) {
      throw new IllegalStateException("The first attempt fails on purpose.");
    }
  }
}

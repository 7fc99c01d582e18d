package relais;

import static org.junit.jupiter.api.Assertions.*;

import jakarta.jms.*;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class MessagesTest extends Fixture {
  static final Map<String, Object> VALUES = Map.of("flag", true, "tiny", (byte) -1, "small", (short) -2, "whole", 3,
      "large", Long.MIN_VALUE, "single", 0.5f, "precise", 4.0, "text", "größe 🚚");

  @Test
  void textBytesObjectAndNoBody() throws Exception {
    assertEquals("größe 🚚", ((TextMessage) passOn(session.createTextMessage("größe 🚚"))).getText());
    assertNull(((TextMessage) passOn(session.createTextMessage())).getText());
    BytesMessage bytes = session.createBytesMessage();
    bytes.writeLong(7);
    assertEquals(7, ((BytesMessage) passOn(bytes)).readLong());
    assertEquals(0, ((BytesMessage) passOn(session.createBytesMessage())).getBodyLength());
    ArrayList<Integer> object = new ArrayList<>(List.of(1, 2));
    assertEquals(object, ((ObjectMessage) passOn(session.createObjectMessage(object))).getObject());
    assertNull(((ObjectMessage) passOn(session.createObjectMessage())).getObject());
    assertEquals(session.createMessage().getClass(), passOn(session.createMessage()).getClass());
  }

  @Test
  void mapsAndStreamsKeepTheirTypes() throws Exception {
    MapMessage map = session.createMapMessage();
    StreamMessage stream = session.createStreamMessage();
    for (var entry : VALUES.entrySet()) {
      map.setObject(entry.getKey(), entry.getValue());
      stream.writeObject(entry.getValue());
    }
    map.setChar("letter", 'é');
    stream.writeBytes(new byte[] {1, 2});
    MapMessage gotMap = (MapMessage) passOn(map);
    StreamMessage gotStream = (StreamMessage) passOn(stream);
    for (var entry : VALUES.entrySet()) {
      assertEquals(entry.getValue(), gotMap.getObject(entry.getKey()));
      assertEquals(entry.getValue(), gotStream.readObject());
    }
    assertEquals('é', gotMap.getObject("letter"));
    assertArrayEquals(new byte[] {1, 2}, (byte[]) gotStream.readObject());
    assertFalse(((MapMessage) passOn(session.createMapMessage())).getMapNames().hasMoreElements());
    assertThrows(MessageEOFException.class, ((StreamMessage) passOn(session.createStreamMessage()))::readObject);
  }

  @Test
  void propertiesAndHeaders() throws Exception {
    Message sent = session.createMessage();
    for (var entry : VALUES.entrySet()) sent.setObjectProperty(entry.getKey(), entry.getValue());
    sent.setStringProperty("absent", null);
    sent.setStringProperty("JMSXGroupID", "group");
    sent.setIntProperty("JMSXGroupSeq", 5);
    sent.setJMSCorrelationID("correlation");
    sent.setJMSType("type");
    sent.setJMSReplyTo(topic);
    producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
    producer.setPriority(8);
    producer.setTimeToLive(3_600_000);
    Message got = passOn(sent);
    for (var entry : VALUES.entrySet()) assertEquals(entry.getValue(), got.getObjectProperty(entry.getKey()));
    assertTrue(got.propertyExists("absent"));
    assertEquals(headersOf(sent), headersOf(got));
    assertEquals(1, got.getIntProperty("JMSXDeliveryCount"));
  }

  static List<Object> headersOf(Message message) throws JMSException {
    return List.of(message.getJMSMessageID(), message.getJMSTimestamp(), message.getJMSCorrelationID(),
        message.getJMSType(), message.getJMSReplyTo(), message.getJMSDestination(), message.getJMSDeliveryMode(),
        message.getJMSPriority(), message.getJMSExpiration(), message.getJMSDeliveryTime(), message.getJMSRedelivered(),
        message.getStringProperty("JMSXGroupID"), message.getIntProperty("JMSXGroupSeq"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"UUID", "UUID_STRING", "PREFIXED_UUID_STRING"})
  void idsKeepTheirType(String type) throws Exception {
    Message sent = session.createMessage();
    sent.setJMSCorrelationIDAsBytes(new byte[] {0, -1});
    connect("?jms.messageIDPolicy.messageIDType=" + type).createSession().createProducer(queue).send(sent);
    Message got = next(session.createConsumer(queue));
    assertEquals(sent.getJMSMessageID(), got.getJMSMessageID());
    assertArrayEquals(new byte[] {0, -1}, got.getJMSCorrelationIDAsBytes());
  }

  @Test
  void largeMessages() throws Exception {
    byte[] content = new byte[16 << 20];
    new Random(1).nextBytes(content);
    BytesMessage large = session.createBytesMessage();
    large.writeBytes(content);
    assertArrayEquals(content, passOn(large).getBody(byte[].class));
    for (int size : new int[] {content.length + 1, 2 * content.length}) {
      BytesMessage tooLarge = session.createBytesMessage();
      tooLarge.writeBytes(new byte[size]);
      MessageProducer own = session.createProducer(queue);
      assertTrue(assertThrows(JMSException.class, () -> own.send(tooLarge)).getMessage().contains("16 MiB"));
    }
    assertEquals("after", passOn(session.createTextMessage("after")).getBody(String.class));
  }

  @Test
  void fromTypeScript() throws Exception {
    ask("send");
    MessageConsumer consumer = session.createConsumer(queue);
    TextMessage text = (TextMessage) next(consumer);
    for (var entry : VALUES.entrySet()) assertEquals(entry.getValue(), text.getObjectProperty(entry.getKey()));
    assertEquals(List.of("text", queue, topic, "type", "correlation"), List.of(text.getText(), text.getJMSDestination(),
        text.getJMSReplyTo(), text.getJMSType(), text.getJMSCorrelationID()));
    assertTrue(text.getJMSExpiration() > System.currentTimeMillis());
    assertEquals("{\"id\":1}", ((TextMessage) next(consumer)).getText());
    assertEquals(-1, ((BytesMessage) next(consumer)).readByte());
    assertEquals((short) 2, ((MapMessage) next(consumer)).getObject("small"));
    assertEquals(3L, ((StreamMessage) next(consumer)).readObject());
    assertEquals(session.createMessage().getClass(), next(consumer).getClass());
  }

  @Test
  void toTypeScriptAndBack() throws Exception {
    MapMessage map = session.createMapMessage();
    for (var entry : VALUES.entrySet()) {
      map.setObject(entry.getKey(), entry.getValue());
      map.setObjectProperty(entry.getKey(), entry.getValue());
    }
    map.setJMSReplyTo(session.createTemporaryQueue());
    producer.send(queue, map);
    ask("echo");
    MapMessage reply = (MapMessage) next(session.createConsumer(map.getJMSReplyTo()));
    assertEquals(map.getJMSMessageID(), reply.getJMSCorrelationID());
    assertEquals(VALUES, reply.getBody(Map.class));
    for (var entry : VALUES.entrySet()) assertEquals(entry.getValue(), reply.getObjectProperty(entry.getKey()));
  }

  @Test
  void oddMessagesAreReadable() throws Exception {
    ask("send-odd");
    Message odd = next(session.createConsumer(queue));
    assertEquals(List.of(1, "two"), ((ObjectMessage) odd).getObject());
    assertEquals(queue, odd.getJMSDestination());
    assertEquals("ID:double:1.5", odd.getJMSMessageID());
    assertEquals(odd.getJMSTimestamp(), odd.getJMSDeliveryTime());
    assertNull(odd.getJMSReplyTo());
  }
}

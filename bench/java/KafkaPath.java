import java.time.Duration;
import java.util.*;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** One partition, which keeps a queue's order, with three replicas. The consumer commits its offset as Kafka does by default. */
final class KafkaPath implements Path {
  private final String servers;
  private final String topic;
  private final Admin admin;
  private final KafkaProducer<byte[], byte[]> producer;
  private Thread reader;
  private volatile boolean reading = true;

  KafkaPath(String servers, String topic) throws Exception {
    this.servers = servers;
    this.topic = topic;
    admin = Admin.create(Map.of("bootstrap.servers", servers));
    while (admin.describeCluster().nodes().get().size() < 3) Thread.sleep(100);
    admin.createTopics(List.of(new NewTopic(topic, 1, (short) 3))).all().get();
    Map<String, Object> settings = Map.of("bootstrap.servers", servers, "acks", "all", "linger.ms", 0, "batch.size", 256 * 1024);
    producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
  }

  @Override
  public void send(byte[] body, long number, Runnable onConfirm) {
    producer.send(new ProducerRecord<>(topic, body), (stored, cause) -> {
      if (cause != null) Path.fail(cause);
      onConfirm.run();
    });
  }

  @Override
  public void consume(Consumer<byte[]> onBody) {
    Map<String, Object> settings = Map.of("bootstrap.servers", servers, "group.id", topic, "max.poll.records", 5000);
    var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    var partition = new TopicPartition(topic, 0);
    consumer.assign(List.of(partition));
    consumer.seek(partition, 0);
    reader = new Thread(() -> {
      while (reading) for (var record : consumer.poll(Duration.ofMillis(100))) onBody.accept(record.value());
      consumer.close();
    });
    reader.start();
  }

  @Override
  public void close() throws Exception {
    reading = false;
    reader.join();
    producer.close();
    admin.deleteTopics(List.of(topic)).all().get();
    admin.close();
  }
}

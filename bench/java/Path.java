import java.util.function.Consumer;

/** A way from one producer to its consumers, which acknowledge each message. */
interface Path extends AutoCloseable {
  /** Calls `onConfirm` when the broker has confirmed the message. */
  void send(byte[] body, long number, Runnable onConfirm) throws Exception;

  void consume(Consumer<byte[]> onBody) throws Exception;

  static void fail(Throwable cause) {
    cause.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}

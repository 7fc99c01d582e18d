import { Message } from "../../gen/relais/v1/message.js";
import { describe } from "../errors/relais-error.js";
import { MessageChecker } from "./check-message.js";
import { invalidMessage, MiB } from "./limits.js";
import { elementTag } from "./opaque.js";
import { PooledWriter } from "./pooled-writer.js";
import { wireSized } from "./wire-cursor.js";

let writer = new PooledWriter();

/** Encodes a message as an element of a batch. It is checked here, since a refusal later would hit its neighbours too. */
export function checkedElement(message: Message): Buffer {
  const element = encode(message);
  const checker = new MessageChecker(element);
  checker.at = 1;
  checker.check(checker.enter(wireSized, element.length));
  return element;
}

function encode(message: Message): Buffer {
  try {
    Message.encode(message, writer.uint32(elementTag).fork()).join();
    const element = writer.finish();
    // A writer keeps the largest buffer that it has needed.
    if (element.length > MiB) writer = new PooledWriter();
    return element;
  } catch (error) {
    writer = new PooledWriter();
    throw invalidMessage(describe(error));
  }
}

import { BinaryWriter } from "@bufbuild/protobuf/wire";
import { Message } from "../../gen/relais/v1/message.js";
import { describe } from "../errors/relais-error.js";
import { MessageChecker } from "./check-message.js";
import { invalidMessage, MiB } from "./limits.js";
import { elementTag } from "./opaque.js";
import { wireSized } from "./wire-cursor.js";

let writer = new BinaryWriter();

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
    const { buffer, length } = Message.encode(message, writer.uint32(elementTag).fork()).join().finish();
    // A writer keeps the largest buffer that it has needed.
    if (length > MiB) writer = new BinaryWriter();
    return Buffer.from(buffer, 0, length);
  } catch (error) {
    writer = new BinaryWriter();
    throw invalidMessage(describe(error));
  }
}

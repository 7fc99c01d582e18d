// AMQP's composite types are lists of named fields under a descriptor. Each is declared once, for reading and writing.
import type { Value, ValuePair } from "../../gen/relais/v1/message.js";
import { quote } from "../errors/relais-error.js";
import { undecodable } from "./errors.js";
import type { TypeReader } from "./type-reader.js";
import type { TypeWriter } from "./type-writer.js";
import { type ContentOf, contentOf, type KindName, textOf, typed } from "./values.js";

export interface Codec<Content> {
  /** Undefined if the value has another type. */
  read(reader: TypeReader): Content | undefined;
  write(writer: TypeWriter, content: Content): void;
}

export interface Composite<Content> extends Codec<Content> {
  readonly name: string;
  readonly code: number;
  readonly symbol: string;
  /** After the descriptor. */
  readFields(reader: TypeReader): Content;
}

export type Of<Type> = Type extends Codec<infer Content> ? Content : never;

type Fields = Record<string, Codec<unknown>>;
type Filled<Name, All extends Fields, Needed extends keyof All> = { readonly type: Name } & {
  readonly [Field in Needed]: Of<All[Field]>;
} & { readonly [Field in Exclude<keyof All, Needed>]?: Of<All[Field]> | undefined };

function plain<Name extends KindName>(name: Name): Codec<ContentOf<Name>> {
  return {
    read: (reader) => contentOf(name, reader.value()),
    write: (writer, content) => writer.value(typed(name, content)),
  };
}

function text(type: "string" | "symbol"): Codec<string> {
  return { read: (reader) => textOf(reader.value()), write: (writer, content) => writer.text(type, content) };
}

export const [bool, binary, timestamp] = [plain("bool"), plain("bytes"), plain("timestamp")];
export const [ubyte, ushort, uint, ulong] = [plain("uint8"), plain("uint16"), plain("uint32"), plain("uint64")];
export const [string, symbol] = [text("string"), text("symbol")];
export const anything: Codec<Value> = {
  read: (reader) => reader.value(),
  write: (writer, value) => writer.value(value),
};
export const pairs: Codec<ValuePair[]> = {
  read: (reader) => contentOf("map", reader.value())?.pairs,
  write: (writer, content) => writer.value(typed("map", { pairs: content })),
};
/** One symbol, or an array of them. Some clients write a list. */
export const symbols: Codec<readonly string[]> = {
  read(reader) {
    const value = reader.value();
    const texts = ((contentOf("array", value) ?? contentOf("list", value))?.values ?? [value]).map(textOf);
    return texts.every((each) => each !== undefined) ? texts : undefined;
  },
  write: (writer, texts) => writer.value(typed("array", { values: texts.map((each) => typed("symbol", each)) })),
};

export function composite<const Name extends string, All extends Fields, Needed extends keyof All & string = never>(
  name: Name,
  code: number,
  fields: All,
  needed: readonly Needed[] = [],
): Composite<Filled<Name, All, NoInfer<Needed>>> {
  const [names, codecs] = [Object.keys(fields), Object.values(fields)];
  const self: Composite<Filled<Name, All, Needed>> = {
    ...{ name, code, symbol: `amqp:${name}:list` },
    read(reader) {
      const descriptor = reader.descriptor();
      return descriptor === code || descriptor === self.symbol ? self.readFields(reader) : undefined;
    },
    readFields(reader) {
      const content: Record<string, unknown> = { type: name };
      const outerEnd = reader.end;
      for (let index = 0, count = reader.enterList(); index < count; index++) {
        if (reader.skipNull()) continue;
        const field = (codecs[index] ?? anything).read(reader);
        if (field === undefined) throw undecodable(`the field ${names[index]} of ${name} has the wrong type`);
        if (index < names.length) content[names[index] as string] = field;
      }
      reader.leave(outerEnd);
      for (const field of needed) if (content[field] === undefined) throw undecodable(`${name} lacks its ${field}`);
      return content as Filled<Name, All, Needed>;
    },
    write(writer, content: Record<string, unknown>) {
      let count = names.length;
      while (count > 0 && content[names[count - 1] as string] === undefined) count--;
      writer.descriptor(code);
      const start = writer.open("list");
      for (let index = 0; index < count; index++) {
        const field = content[names[index] as string];
        if (field === undefined) writer.null();
        else codecs[index]?.write(writer, field);
      }
      writer.close(start, count);
    },
  };
  return self;
}

export interface Choice<Content> extends Codec<Content> {
  read(reader: TypeReader): Content;
}

export function oneOf<Types extends Composite<{ readonly type: string }>[]>(
  what: string,
  ...types: Types
): Choice<Of<Types[number]>> {
  const byName = new Map(types.map((type) => [type.name, type]));
  const byDescriptor = new Map<number | string, Types[number]>();
  for (const type of types) byDescriptor.set(type.code, type).set(type.symbol, type);
  const choice: Choice<{ readonly type: string }> = {
    read(reader) {
      const descriptor = reader.descriptor();
      const type = byDescriptor.get(descriptor);
      if (type === undefined) throw undecodable(`${quote(String(descriptor))} is not the descriptor of ${what}`);
      return type.readFields(reader);
    },
    write: (writer, content) => byName.get(content.type)?.write(writer, content),
  };
  return choice as Choice<Of<Types[number]>>;
}

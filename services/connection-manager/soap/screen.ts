import { SaxesParser, type SaxesTagNS } from "saxes";
import { describe, invalidArgument, quote, RelaisError } from "../../../lib/errors/relais-error.js";
import { elements, type Fields, namespace, type OperationName, operationNames, types } from "./contract.js";
import { escapeXml } from "./xml-text.js";

export const envelopeNamespace = "http://schemas.xmlsoap.org/soap/envelope/";
const instanceNamespace = "http://www.w3.org/2001/XMLSchema-instance";
const depthMax = 32;
const attributesMax = 64;
const nodesMax = 100_000;
const referencesMax = 1_000_000;

/** One of the faults that SOAP itself defines. */
export class EnvelopeError extends RelaisError {
  constructor(
    readonly faultCode: "VersionMismatch" | "MustUnderstand",
    message: string,
  ) {
    super("UNSUPPORTED", message);
  }
}

interface Open {
  readonly name: string;
  /** Nothing of what is "ignored" is passed on. */
  readonly content: Fields | "envelope" | "header" | "body" | "text" | "ignored";
  readonly children: Set<string>;
}

/**
 * Checks a request against the contract, and writes it again with bare elements and escaped text. The `soap` library
 * must see nothing else: it takes DOCTYPEs and HTML's entities, has no limits, parses CDATA that looks like XML, drops
 * white space beside CDATA, ignores namespaces, and writes to Object.prototype for an attribute id="__proto__".
 */
export function screen(xml: string): { operation: OperationName; xml: string } {
  const parser = new SaxesParser({ xmlns: true, defaultXMLVersion: "1.0", forceXMLVersion: true });
  const stack: Open[] = [];
  let [plain, text, nodes, attributes] = ["", "", 0, 0];
  let operation: OperationName | undefined;
  const countNode = (): void => {
    if (++nodes > nodesMax)
      throw invalidArgument(`A request may have at most ${nodesMax} elements, attributes and texts.`);
  };
  const onText = (piece: string): void => {
    const { name, content = "ignored" } = stack.at(-1) ?? {};
    if (content === "text") {
      countNode();
      text += piece;
    } else if (content !== "ignored" && piece.trim() !== "")
      throw invalidArgument(`${name} has elements, and no text of its own.`);
  };
  parser.on("text", onText);
  parser.on("cdata", onText);
  parser.on("doctype", () => {
    throw invalidArgument("A SOAP message may not have a DOCTYPE.");
  });
  parser.on("attribute", () => {
    countNode();
    if (++attributes > attributesMax) throw invalidArgument(`An element may have at most ${attributesMax} attributes.`);
  });
  parser.on("opentag", (tag) => {
    countNode();
    attributes = 0;
    if (stack.length === depthMax) throw invalidArgument(`Elements may nest at most ${depthMax} deep.`);
    const parent = stack.at(-1);
    if (parent === undefined && !/^(utf-?8|us-ascii)$/i.test(parser.xmlDecl.encoding ?? "utf-8"))
      throw invalidArgument("The request must be in UTF-8, and its declaration names another encoding.");
    const content = contentOf(tag, parent);
    if (parent?.content === "body") operation = tag.local as OperationName;
    if (content !== "ignored") parent?.children.add(tag.local);
    if (isPassedOn(content)) plain += `<${tag.local}>`;
    stack.push({ name: tag.local, content, children: new Set() });
  });
  parser.on("closetag", () => {
    const { name, content, children } = stack.pop() as Open;
    for (const [child, { isRequired }] of typeof content === "string" ? [] : content)
      if (isRequired && !children.has(child)) throw invalidArgument(`${name} lacks the element ${child}.`);
    if (!isPassedOn(content)) return;
    plain += `${escapeXml(text)}</${name}>`;
    text = "";
  });
  checkReferences(xml);
  try {
    parser.write(xml).close();
  } catch (error) {
    if (error instanceof RelaisError) throw error;
    throw new RelaisError("MALFORMED_FRAME", `The request is not well-formed XML: ${describe(error).slice(0, 200)}`);
  }
  if (operation === undefined) throw invalidArgument("The envelope has no Body with an operation.");
  return { operation, xml: `<s:Envelope xmlns:s="${envelopeNamespace}"><s:Body>${plain}</s:Body></s:Envelope>` };
}

function isPassedOn(content: Open["content"]): boolean {
  return content === "text" || typeof content !== "string";
}

/** Each costs both parsers far more than a letter does, and all other clients wait meanwhile. */
function checkReferences(xml: string): void {
  const special = /[&<>"\r]/g;
  for (let count = 0; xml.length > referencesMax && special.test(xml); count++) {
    if (count === referencesMax)
      throw invalidArgument(
        `A request may have at most ${referencesMax} signs of markup. Send such a body as bytes, and name its kind.`,
      );
  }
}

function contentOf(tag: SaxesTagNS, parent: Open | undefined): Open["content"] {
  const { local, uri } = tag;
  if (parent === undefined) {
    if (local !== "Envelope") throw invalidArgument(`The request is no SOAP envelope, but ${quote(local)}.`);
    if (uri === envelopeNamespace) return "envelope";
    throw new EnvelopeError("VersionMismatch", `This is SOAP 1.1, whose namespace is ${envelopeNamespace}.`);
  }
  const { name, content, children } = parent;
  if (content === "header" && isSet(tag, envelopeNamespace, "mustUnderstand"))
    throw new EnvelopeError("MustUnderstand", `The header ${quote(local)} is not understood.`);
  if (content === "header" || content === "ignored") return "ignored";
  if (content === "text") throw invalidArgument(`${name} has text, so any XML in it must be escaped.`);
  if (content === "envelope") {
    if (uri === envelopeNamespace && local === "Header" && children.size === 0) return "header";
    if (uri === envelopeNamespace && local === "Body" && !children.has(local)) return "body";
    throw invalidArgument(`An envelope has an optional Header and then a Body, and not ${quote(local)}.`);
  }
  if (uri !== namespace) throw invalidArgument(`The element ${quote(local)} must be in the namespace ${namespace}.`);
  if (content === "body") {
    if (children.size === 0 && operationNames.includes(local as OperationName)) return elements.get(local) as Fields;
    throw invalidArgument(`A Body has one of ${operationNames.join(", ")}, and ${quote(local)} has no place there.`);
  }
  const field = content.get(local);
  if (field === undefined) throw invalidArgument(`${name} has no element ${quote(local)}.`);
  if (!field.repeats && children.has(local)) throw invalidArgument(`${name} has the element ${local} twice.`);
  if (tag.attributes.href !== undefined)
    throw invalidArgument(`${local} has a reference, which the literal style does not know.`);
  return isSet(tag, instanceNamespace, "nil") ? "ignored" : (types.get(field.type) ?? "text");
}

function isSet({ attributes }: SaxesTagNS, uri: string, local: string): boolean {
  return Object.values(attributes).some(
    (each) => each.uri === uri && each.local === local && /^\s*(1|true)\s*$/.test(each.value),
  );
}

import { compileLike } from "./like.js";
import { arithmeticOperators, comparisons, isNumeric, type Operator } from "./operators.js";
import { headerNames, type Subject } from "./subject.js";
import { invalidSelector, type SelectorValue, type Token, tokenize } from "./tokens.js";

const selectorCharactersMax = 16_384;
const patternCharactersMax = 1024;
const depthMax = 100;

export interface Selector {
  readonly key: SelectorKey | undefined;
  matches(subject: Subject): boolean;
}

/** A selector can match only where this property or header equals one of the values. */
export interface SelectorKey {
  readonly name: string;
  readonly read: Evaluate;
  readonly values: readonly SelectorValue[];
}

type Evaluate = (subject: Subject) => SelectorValue;
/** What an expression is known to be before any message is seen. */
type Kind = "condition" | "number" | "string" | "unknown";

interface Expression {
  readonly kind: Kind;
  readonly offset: number;
  readonly evaluate: Evaluate;
  /** Of a bare property or header. */
  readonly name?: string;
  readonly literal?: SelectorValue;
  readonly key?: SelectorKey | undefined;
}

/** Parses a JMS message selector straight into closures. An empty one selects everything, and gives undefined. */
export function compileSelector(source: string): Selector | undefined {
  if (source.length > selectorCharactersMax) {
    throw invalidSelector(source, selectorCharactersMax, `it is longer than ${selectorCharactersMax} characters`);
  }
  const { evaluate, key } = new Parser(source).parse() ?? {};
  return evaluate && { key, matches: (subject) => evaluate(subject) === true };
}

/** One method for each level of precedence, loosest first. Chains become loops, so only nesting uses the stack. */
class Parser {
  private readonly tokens: Token[];
  private index = 0;
  private depth = 0;

  constructor(private readonly source: string) {
    this.tokens = tokenize(source);
  }

  parse(): Expression | undefined {
    if (this.tokens.length === 1) return undefined;
    const whole = this.or();
    if (this.next.kind !== "end") this.fail("expected AND, OR or the end");
    return condition(whole.offset, this.as("condition", whole), whole.key);
  }

  private get next(): Token {
    return this.tokens[this.index] as Token;
  }

  private or(): Expression {
    return this.junction("OR", true, () => this.junction("AND", false, () => this.not()));
  }

  private junction(keyword: string, decisive: boolean, operand: () => Expression): Expression {
    const first = operand();
    if (this.next.text !== keyword) return first;
    const operands = [this.as("condition", first)];
    const keys = [first.key];
    while (this.accept(keyword)) {
      const next = operand();
      operands.push(this.as("condition", next));
      keys.push(next.key);
    }
    return condition(first.offset, joined(operands, decisive), decisive ? anyOf(keys) : keys.find(Boolean));
  }

  private not(): Expression {
    const { offset } = this.next;
    if (!this.accept("NOT")) return this.comparison();
    return condition(
      offset,
      negated(
        this.as(
          "condition",
          this.nested(() => this.not()),
        ),
      ),
    );
  }

  private comparison(): Expression {
    const left = this.sum();
    const { text, kind } = this.next;
    const compare = kind === "symbol" ? comparisons[text] : undefined;
    if (compare === undefined) return this.predicate(left);
    this.index++;
    const right = this.sum();
    const ordering = text !== "=" && text !== "<>";
    const [leftValue, rightValue] = ordering
      ? [this.as("number", left), this.as("number", right)]
      : [left.evaluate, right.evaluate];
    const [named, { literal }] = left.name === undefined ? [right, left] : [left, right];
    const key = text === "=" && literal !== undefined ? keyOn(named, [literal]) : undefined;
    return condition(left.offset, applied(compare, leftValue, rightValue), key);
  }

  private predicate(left: Expression): Expression {
    if (this.accept("IS")) {
      const wanted = !this.accept("NOT");
      this.expect("NULL");
      return condition(left.offset, (subject) => (left.evaluate(subject) === null) === wanted);
    }
    const not = this.accept("NOT");
    if (this.accept("BETWEEN")) return condition(left.offset, this.between(this.as("number", left), not));
    const members = this.accept("IN") ? this.list() : undefined;
    const test = members ? (text: string) => members.has(text) : this.accept("LIKE") ? this.like() : undefined;
    if (test === undefined) return not ? this.fail("expected BETWEEN, IN or LIKE") : left;
    const operand = this.as("string", left);
    const evaluate: Evaluate = (subject) => {
      const value = operand(subject);
      return value === null ? null : typeof value === "string" && test(value) !== not;
    };
    return condition(left.offset, evaluate, members && !not ? keyOn(left, Array.from(members)) : undefined);
  }

  private between(value: Evaluate, not: boolean): Evaluate {
    const low = this.as("number", this.sum());
    this.expect("AND");
    const high = this.as("number", this.sum());
    const [toLow, toHigh] = (not ? ["<", ">"] : [">=", "<="]).map((symbol) => comparisons[symbol]) as [
      Operator,
      Operator,
    ];
    return joined([applied(toLow, value, low), applied(toHigh, value, high)], not);
  }

  private list(): Set<string> {
    this.expect("(");
    const members = new Set([this.string()]);
    while (this.accept(",")) members.add(this.string());
    this.expect(")");
    return members;
  }

  private like(): (text: string) => boolean {
    const { offset } = this.next;
    const pattern = this.string();
    if (pattern.length > patternCharactersMax)
      this.fail(`a pattern may have ${patternCharactersMax} characters`, offset);
    const escapeOffset = this.accept("ESCAPE") ? this.next.offset : undefined;
    const escapeCharacter = escapeOffset === undefined ? undefined : this.string();
    if (escapeCharacter !== undefined && Array.from(escapeCharacter).length !== 1) {
      this.fail("ESCAPE takes exactly one character", escapeOffset);
    }
    return compileLike(pattern, escapeCharacter) ?? this.fail("the pattern ends in its escape character", offset);
  }

  private sum(): Expression {
    return this.chain(["+", "-"], () => this.chain(["*", "/"], () => this.signed()));
  }

  private chain(symbols: string[], operand: () => Expression): Expression {
    const first = operand();
    const steps: [Operator, Evaluate][] = [];
    for (let { text } = this.next; symbols.includes(text) && this.accept(text); { text } = this.next) {
      steps.push([arithmeticOperators[text] as Operator, this.as("number", operand())]);
    }
    if (steps.length === 0) return first;
    const start = this.as("number", first);
    const evaluate: Evaluate = (subject) =>
      steps.reduce((value, [operator, right]) => operator(value, right(subject)), start(subject));
    return { kind: "number", offset: first.offset, evaluate };
  }

  private signed(): Expression {
    const { offset, text } = this.next;
    if (!this.accept("-") && !this.accept("+")) return this.primary();
    const { value } = this.next;
    if (text === "-" && typeof value === "bigint") {
      this.index++;
      return constant(offset, BigInt.asIntN(64, -value));
    }
    const operand = this.as(
      "number",
      this.nested(() => this.signed()),
    );
    const sign = constant(offset, text === "-" ? -1n : 1n).evaluate;
    return { kind: "number", offset, evaluate: applied(arithmeticOperators["*"] as Operator, sign, operand) };
  }

  private primary(): Expression {
    const { kind, text, value = null, offset } = this.next;
    if (this.accept("(")) {
      const inner = this.nested(() => this.or());
      this.expect(")");
      return inner;
    }
    if (text === "NULL") this.fail("write IS NULL or IS NOT NULL");
    if (value === 2n ** 63n) this.fail("the number is out of range");
    if (kind !== "name" && kind !== "literal" && text !== "TRUE" && text !== "FALSE")
      this.fail("expected a name or a value");
    const header = kind === "name" ? headerNames.get(text) : undefined;
    if (kind === "name" && header === undefined && /^JMS(?![X_])|^JMSXDeliveryCount$/.test(text)) {
      this.fail(`the only headers that a selector can read are ${Array.from(headerNames.keys()).join(", ")}`);
    }
    this.index++;
    if (kind === "name")
      return { kind: "unknown", offset, name: text, evaluate: header ?? ((subject) => subject.property(text)) };
    return constant(offset, kind === "literal" ? value : text === "TRUE");
  }

  private string(): string {
    const { value } = this.next;
    if (typeof value !== "string") this.fail("expected a string in single quotes");
    this.index++;
    return value;
  }

  private nested(parse: () => Expression): Expression {
    if (++this.depth > depthMax) this.fail(`it nests deeper than ${depthMax}`);
    const inner = parse();
    this.depth--;
    return inner;
  }

  private as(kind: Kind, expression: Expression): Evaluate {
    if (expression.kind !== kind && expression.kind !== "unknown") {
      this.fail(`expected a ${kind}, but this is a ${expression.kind}`, expression.offset);
    }
    return expression.evaluate;
  }

  private accept(text: string): boolean {
    if (this.next.text !== text) return false;
    this.index++;
    return true;
  }

  private expect(text: string): void {
    if (!this.accept(text)) this.fail(`expected ${text}`);
  }

  private fail(cause: string, offset = this.next.offset): never {
    throw invalidSelector(this.source, offset, cause);
  }
}

function condition(offset: number, evaluate: Evaluate, key?: SelectorKey): Expression {
  return { kind: "condition", offset, evaluate, key };
}

function keyOn({ name, evaluate }: Expression, values: SelectorValue[]): SelectorKey | undefined {
  return name === undefined ? undefined : { name, read: evaluate, values };
}

function anyOf(keys: (SelectorKey | undefined)[]): SelectorKey | undefined {
  const [first] = keys;
  const isShared = first !== undefined && keys.every((key) => key?.name === first.name);
  return isShared ? { ...first, values: keys.flatMap((key) => key?.values ?? []) } : undefined;
}

function constant(offset: number, value: SelectorValue): Expression {
  return {
    kind: isNumeric(value) ? "number" : typeof value === "string" ? "string" : "condition",
    offset,
    evaluate: () => value,
    literal: value,
  };
}

function applied(operator: Operator, left: Evaluate, right: Evaluate): Evaluate {
  return (subject) => operator(left(subject), right(subject));
}

function negated(operand: Evaluate): Evaluate {
  return (subject) => {
    const value = operand(subject);
    return typeof value === "boolean" ? !value : null;
  };
}

/** OR is decided by a true, and AND by a false. Short of that, one unknown makes the whole unknown. */
function joined(operands: Evaluate[], decisive: boolean): Evaluate {
  return (subject) => {
    let result: boolean | null = !decisive;
    for (const operand of operands) {
      const value = operand(subject);
      if (value === decisive) return decisive;
      if (value !== !decisive) result = null;
    }
    return result;
  };
}

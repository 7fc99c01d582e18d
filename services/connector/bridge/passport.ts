// What a message's properties and annotations become in another JMS broker, and on the way back.
import type { Message, Value } from "../../../gen/relais/v1/message.js";
import { jmsAnnotation, kept } from "../../../lib/amqp/sections.js";
import { contentOf, typed } from "../../../lib/amqp/values.js";
import { traceNames } from "../../../lib/message/trace-names.js";
import { trailIn, trailName } from "../letter.js";

/** Brokers drop or rename annotations between their protocols, but keep a property. */
const trailProperty = "relais_via";
const disarmed = "relais_property_";
/** Brokers take properties with these names as orders: to route, schedule, convert or deduplicate. */
const orders =
  /^(_?AMQ_|_HQ_|__AMQ|activemq\.|JMS(?!XGroupSeq$|_Relais)|transformation|(destination|subscription)-type$|original-destination$|(B?CC|user-id|expiration)$|x-(delay|queue|stream)|relais_(via|id)$|relais_property_)/;
const harmless: readonly string[] = [
  ...[trailName, ...traceNames, jmsAnnotation.type, jmsAnnotation.replyTo],
  ...[kept.replyTo, kept.groupSequence, kept.replyToGroupId],
];

export function forAbroad(content: Message): Message {
  const properties = new Map<string, Value>();
  for (const [name, value] of content.properties ?? [])
    properties.set(orders.test(name) ? disarmed + name : name, value);
  properties.set(trailProperty, typed("string", trailIn(content.annotations)));
  const annotations = new Map([...(content.annotations ?? [])].filter(([name]) => harmless.includes(name)));
  return { ...content, properties, annotations };
}

/** Its delay has been served, and an id that an app gave it is no sure sign of a duplicate. */
export function fromAbroad(message: Message): Message {
  const properties = new Map<string, Value>();
  for (const [name, value] of message.properties ?? [])
    if (name !== trailProperty && !name.startsWith("JMS_AMQP_"))
      properties.set(name.startsWith(disarmed) ? name.slice(disarmed.length) : name, value);
  // Another Relais has made the annotation longer.
  const trail = trailIn(message.annotations) || contentOf("string", message.properties?.get(trailProperty));
  const annotations = trail ? new Map(message.annotations).set(trailName, typed("string", trail)) : message.annotations;
  return { ...message, properties, annotations, delayMs: undefined, dedupId: undefined };
}

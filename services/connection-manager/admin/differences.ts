import { isMapping } from "../../../lib/config/schema.js";

export function merged(current: unknown, change: unknown): unknown {
  if (!isMapping(current) || !isMapping(change)) return change;
  return {
    ...current,
    ...Object.fromEntries(Object.entries(change).map(([name, value]) => [name, merged(current[name], value)])),
  };
}

/** One line for each setting that differs, two levels deep. */
export function differences(prefix: string, before: object, after: object): string[] {
  const flat = (config: object): Map<string, string> =>
    new Map(
      Object.entries(config).flatMap(([name, value]) =>
        (isMapping(value) ? Object.entries(value) : [["", value]]).map(
          ([inner, leaf]) => [inner ? `${name}.${inner}` : name, JSON.stringify(leaf)] as const,
        ),
      ),
    );
  const [old, fresh] = [flat(before), flat(after)];
  return Array.from(new Set([...old.keys(), ...fresh.keys()])).flatMap((name) => {
    if (old.get(name) === fresh.get(name)) return [];
    const was = old.has(name) ? ` (was ${old.get(name)})` : "";
    return fresh.has(name) ? `set ${prefix}${name} to ${fresh.get(name)}${was}` : `unset ${prefix}${name}${was}`;
  });
}

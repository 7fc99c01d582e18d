/**
 * A map for values that come and go all the time. V8 leaves a `Map`'s outgrown tables as they are, each pointing to the
 * next, so once one is old all that ever passes through lives until a full collection. Here they hold only empty boxes.
 */
export class TransitMap<Key, Value> {
  private readonly boxes = new Map<Key, { value: Value | undefined }>();

  get size(): number {
    return this.boxes.size;
  }

  get(key: Key): Value | undefined {
    return this.boxes.get(key)?.value;
  }

  set(key: Key, value: Value): void {
    this.boxes.set(key, { value });
  }

  take(key: Key): Value | undefined {
    const box = this.boxes.get(key);
    if (box === undefined) return undefined;
    const { value } = box;
    box.value = undefined;
    this.boxes.delete(key);
    return value;
  }

  /** In the order of their coming. */
  keys(): MapIterator<Key> {
    return this.boxes.keys();
  }

  visit(visitor: (value: Value, key: Key) => void): void {
    for (const [key, { value }] of this.boxes) visitor(value as Value, key);
  }
}

import type { ComponentChildren, JSX } from "preact";
import type { QueueStats } from "../../gen/relais/v1/operations.js";

export type Tone = "good" | "warn" | "bad" | "accent" | "plain";
export type View = JSX.Element | null;

export function Card(props: { title: string; tools?: ComponentChildren; children: ComponentChildren }): View {
  return (
    <section class="card" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        {props.tools}
      </header>
      {props.children}
    </section>
  );
}

export function Badge({ tone, children }: { tone: Tone; children: ComponentChildren }): View {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Problem({ text }: { text: string | undefined }): View {
  return text ? (
    <p class="notice bad" role="alert">
      {text}
    </p>
  ) : null;
}

export function Tiles({ figures }: { figures: Record<string, string> }): View {
  return (
    <dl class="tiles">
      {Object.entries(figures).map(([name, figure]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{figure}</dd>
        </div>
      ))}
    </dl>
  );
}

export function pathOf(address: string): string {
  return `#/destinations/${encodeURIComponent(address)}`;
}

export function AddressLink({ address, leadsTo = address }: { address: string; leadsTo?: string }): View {
  const start = address.indexOf(":") + 1;
  return (
    <a class="address" href={pathOf(leadsTo)}>
      <span>{address.slice(0, start)}</span>
      {address.slice(start)}
    </a>
  );
}

export function Flags({ of }: { of: Partial<QueueStats> | undefined }): View {
  return (
    <>
      {of?.full && <Badge tone="bad">full</Badge>}
      {of?.deliveryPaused && <Badge tone="warn">delivery paused</Badge>}
      {of?.sendingPaused && <Badge tone="warn">sending paused</Badge>}
    </>
  );
}

export function Filter({ label, onChange }: { label: string; onChange(text: string): void }): View {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={`${label}  ( / )`}
      onInput={(event) => onChange(event.currentTarget.value.trim().toLowerCase())}
    />
  );
}

export type Column<Row> = [heading: string, cell: (row: Row) => ComponentChildren, look?: "number" | "extra"];

interface TableProps<Row> {
  readonly rows: readonly Row[];
  readonly columns: readonly Column<Row>[];
  /** Keeps the focus on its row when rows move. */
  keyOf?(row: Row): string;
  readonly empty: string;
  readonly rowsMax?: number;
}

export function Table<Row>({ rows, columns, keyOf, empty, rowsMax = 200 }: TableProps<Row>): View {
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  return (
    <div class="scroll">
      <table>
        <thead>
          <tr>
            {columns.map(([heading, , look]) => (
              <th key={heading} scope="col" class={look}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, rowsMax).map((row, index) => (
            <tr key={keyOf?.(row) ?? index}>
              {columns.map(([heading, cell, look]) => (
                <td key={heading} class={look}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > rowsMax && (
        <p class="more">
          These are the first {rowsMax} of {rows.length}.
        </p>
      )}
    </div>
  );
}

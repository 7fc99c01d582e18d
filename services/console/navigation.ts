import { useEffect, useLayoutEffect, useState } from "preact/hooks";

export const sections = {
  "": "Overview",
  destinations: "Destinations",
  connections: "Connections",
  connectors: "Connectors",
};

export interface Place {
  readonly section: string;
  readonly address?: string;
}

function currentPlace(): Place {
  const [, section = "", address] = location.hash.split("/");
  try {
    return {
      section: Object.hasOwn(sections, section) ? section : "",
      address: address && decodeURIComponent(address),
    };
  } catch {
    // A link may have been cut in the middle of an escape.
    return { section, address };
  }
}

function onKey(event: KeyboardEvent): void {
  if (event.ctrlKey || event.metaKey || event.altKey || (event.target as Element).closest("input, dialog")) return;
  const section = Object.keys(sections)[Number(event.key) - 1];
  if (section !== undefined) location.hash = `#/${section}`;
  else if (event.key === "/") document.querySelector<HTMLElement>("input[type=search]")?.focus();
  else return;
  event.preventDefault();
}

/** Follows the address bar, and the keys 1 to 4 and /. */
export function usePlace(): Place {
  const [place, setPlace] = useState(currentPlace);
  useLayoutEffect(() => {
    const ending = new AbortController();
    const onMove = (): void => {
      setPlace(currentPlace());
      // The link that had the focus is about to go.
      document.querySelector("main")?.focus({ preventScroll: true });
      scrollTo(0, 0);
    };
    addEventListener("hashchange", onMove, ending);
    addEventListener("keydown", onKey, ending);
    return () => ending.abort();
  }, []);
  useEffect(() => {
    document.title = `${place.address || sections[place.section as keyof typeof sections]} · Relais`;
  }, [place]);
  return place;
}

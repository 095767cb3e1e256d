/** Syntax highlighting. */

import type { RootContent } from "hast";
import { common, createLowlight } from "lowlight";
import type { ComponentChild } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";

const highlighter = createLowlight(common);
/** Highlighting more than this takes longer than a frame. */
const MAX_HIGHLIGHT_CHARACTERS = 20_000;
const CHUNK_PATTERN = /(?:[^\n]*\n|[^\n]+$){1,25}/g;
const MAX_HIGHLIGHTED_CHUNKS = 80;
const REHIGHLIGHT_DELAY_MS = 400;

export interface CodeProps {
  code: string;
  language: string;
}

function renderNode(node: RootContent): ComponentChild {
  if (node.type !== "element") return node.type === "text" && node.value;
  return <span class={(node.properties.className as string[]).join(" ")}>{node.children.map(renderNode)}</span>;
}

/**
 * Returns `code` highlighted as `language`, a name or a file extension, or unchanged if it is too long or the language
 * is unknown.
 */
export function highlightCode(code: string, language: string): ComponentChild {
  if (code.length > MAX_HIGHLIGHT_CHARACTERS || !highlighter.registered(language)) return code;
  return highlighter.highlight(language, code).children.map(renderNode);
}

function CodeChunk({ code, language }: CodeProps) {
  return useMemo(() => <span class="code-chunk">{highlightCode(code, language)}</span>, [code, language]);
}

/**
 * A code block. While it streams, it is highlighted in chunks, so that a delta re-renders only one chunk. After a pause
 * it is highlighted as a whole, which corrects tokens that span two chunks.
 */
export function HighlightedCode({ code, language }: CodeProps) {
  const [debouncedCode, setDebouncedCode] = useState(code);
  useEffect(() => {
    const timer = setTimeout(() => setDebouncedCode(code), REHIGHLIGHT_DELAY_MS);
    return () => clearTimeout(timer);
  }, [code]);
  const chunks =
    code === debouncedCode && code.length <= MAX_HIGHLIGHT_CHARACTERS ? [code] : (code.match(CHUNK_PATTERN) ?? []);
  return (
    <pre>
      <code>
        {chunks.map((chunk, index) => (
          <CodeChunk code={chunk} language={index < MAX_HIGHLIGHTED_CHUNKS ? language : ""} />
        ))}
      </code>
    </pre>
  );
}

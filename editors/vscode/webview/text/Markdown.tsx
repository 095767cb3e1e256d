/** Renders Markdown from its tokens. It never parses HTML or loads an image, and links only to web pages and files. */

import MarkdownIt, { type Token } from "markdown-it";
import { type ComponentChild, h, toChildArray } from "preact";
import { useRef } from "preact/hooks";
import { CopyButton, Icon } from "../controls";
import { postMessage } from "../host";
import { type CodeProps, HighlightedCode } from "./Code";
import { Diff } from "./Diff";

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // Otherwise `main.py` would match as a host name.

/** Matches inline code that is almost certainly a file path: it has an extension, and a directory or a line number. */
const FILE_PATH_PATTERN = /^(?=.*[/:])(?:[\p{L}\d_.@-]+\/)*[\p{L}\d_.-]+\.[a-z]\w{0,5}(?::\d+[\d:-]*)?$/u;
const MAX_PATH_LENGTH = 300;
const TASK_MARKER_PATTERN = /^\[([ xX])\] /;

function CodeBlock({ code, language }: CodeProps) {
  return (
    <div class="code-block">
      {code.startsWith("diff --git ") ? (
        <Diff diff={code} hasTitle={false} />
      ) : (
        <HighlightedCode code={code} language={language} />
      )}
      <div class="hover-actions">
        <CopyButton label="Copy code" getText={() => code} />
      </div>
    </div>
  );
}

/** Renders a link to a web page or a file. For any other `href`, returns `children` without a link. */
function renderLink(href: string, children: ComponentChild): ComponentChild {
  if (/^https?:\/\//i.test(href))
    return (
      <a href={href} title={href}>
        {children}
      </a>
    );
  const [, path, line] = /^([^:#?]+)(?:(?::|#L)(\d+)[\dL:-]*)?$/.exec(parser.normalizeLinkText(href)) ?? [];
  if (!path || /^[/\\]{2}/.test(path)) return children;
  const openFile = () => postMessage({ type: "openFile", path, line: line ? Number(line) : undefined });
  return (
    <button class="link" title={path} onClick={openFile}>
      {children}
    </button>
  );
}

function renderListItem(children: ComponentChild[]): ComponentChild {
  const [first, ...rest] = toChildArray(children);
  const marker = typeof first === "string" ? TASK_MARKER_PATTERN.exec(first) : null;
  if (!marker) return <li>{children}</li>;
  const isDone = marker[1] !== " ";
  return (
    <li class="task">
      <span role="img" aria-label={isDone ? "Done" : "To do"}>
        <Icon name={isDone ? "pass" : "circle-large-outline"} />
      </span>
      {marker.input.slice(marker[0].length)}
      {rest}
    </li>
  );
}

function renderContainer(openingToken: Token, children: ComponentChild[]): ComponentChild {
  const getAttribute = (name: string) => String(openingToken.attrGet(name) ?? "");
  if (openingToken.hidden) return children;
  if (openingToken.tag === "a") return renderLink(getAttribute("href"), children);
  if (openingToken.tag === "table")
    return (
      <div class="table">
        <table>{children}</table>
      </div>
    );
  if (openingToken.tag === "li") return renderListItem(children);
  if (openingToken.tag === "ol") return <ol start={Number(getAttribute("start") || 1)}>{children}</ol>;
  return h(openingToken.tag, { class: /center|right/.exec(getAttribute("style"))?.[0] }, children);
}

function renderLeaf(token: Token, isInLink: boolean): ComponentChild {
  switch (token.type) {
    case "inline":
      return renderTokens(token.children ?? []);
    case "fence":
    case "code_block":
      return <CodeBlock code={token.content.replace(/\n$/, "")} language={token.info.trim().split(/\s/)[0] ?? ""} />;
    case "code_inline": {
      const code = <code>{token.content}</code>;
      return !isInLink && token.content.length < MAX_PATH_LENGTH && FILE_PATH_PATTERN.test(token.content)
        ? renderLink(token.content, code)
        : code;
    }
    case "softbreak":
    case "hardbreak":
      return <br />;
    case "hr":
      return <hr />;
    case "image":
      return renderLink(String(token.attrGet("src")), `[image: ${token.content}]`);
    default:
      return token.content;
  }
}

function renderTokens(tokens: Token[]): ComponentChild[] {
  const ancestors: [Token, ComponentChild[]][] = [];
  let nodes: ComponentChild[] = [];
  for (const token of tokens) {
    const parent = token.nesting < 0 && ancestors.pop();
    if (parent) {
      parent[1].push(renderContainer(parent[0], nodes));
      nodes = parent[1];
    } else if (token.nesting > 0) {
      ancestors.push([token, nodes]);
      nodes = [];
    } else
      nodes.push(
        renderLeaf(
          token,
          ancestors.some(([{ tag }]) => tag === "a"),
        ),
      );
  }
  return nodes;
}

/**
 * Returns the index of the token that starts the last two top-level blocks. Appended text cannot change earlier blocks.
 */
function findUnstableIndex(tokens: Token[]): number {
  const blockIndexes = tokens.flatMap((token, index) => (token.level === 0 && token.nesting >= 0 ? [index] : []));
  return blockIndexes.at(-2) ?? 0;
}

export function Markdown({ text }: { text: string }) {
  // A reply is append-only. Its stable blocks are parsed once, so that a delta's cost is independent of the length.
  const stablePrefix = useRef({ text: "", nodes: [] as ComponentChild[] });
  if (!text.startsWith(stablePrefix.current.text)) stablePrefix.current = { text: "", nodes: [] };
  const { current } = stablePrefix;
  const remainingText = text.slice(current.text.length);
  const tokens = parser.parse(remainingText, {});
  const unstableIndex = findUnstableIndex(tokens);
  if (unstableIndex) {
    current.text += remainingText.split(/(?<=\n|\r(?!\n))/, tokens[unstableIndex]?.map?.[0]).join("");
    current.nodes.push(...renderTokens(tokens.slice(0, unstableIndex)));
  }
  return <div class="markdown">{[...current.nodes, ...renderTokens(tokens.slice(unstableIndex))]}</div>;
}

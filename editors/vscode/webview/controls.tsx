/** Small components that the rest of the webview shares. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { postMessage } from "./host";

const COPIED_ICON_DURATION_MS = 1500;

export function Icon({ name, className = "" }: { name: string; className?: string }) {
  const spin = name === "loading" ? "codicon-modifier-spin" : "";
  return <span class={`codicon codicon-${name} ${spin} ${className}`} aria-hidden="true" />;
}

interface ButtonProps {
  onClick: () => void;
  disabled?: boolean;
}

export function IconButton({ icon, label, ...rest }: ButtonProps & { icon: string; label: string }) {
  return (
    <button class="flat-button icon" title={label} aria-label={label} {...rest}>
      <Icon name={icon} />
    </button>
  );
}

export function Button({
  primary,
  ...rest
}: ButtonProps & { primary?: boolean; title?: string; children: ComponentChildren }) {
  return <button class={primary ? "button primary" : "button"} {...rest} />;
}

export function CopyButton({ getText, label }: { getText: () => string; label: string }) {
  const [copied, setCopied] = useState(false);
  const copyText = () => {
    postMessage({ type: "copyText", text: getText() });
    setCopied(true);
    setTimeout(() => setCopied(false), COPIED_ICON_DURATION_MS);
  };
  return <IconButton icon={copied ? "check" : "copy"} label={label} onClick={copyText} />;
}

interface CollapsibleProps {
  class: string;
  header: ComponentChildren;
  /** Controls shown beside the header. */
  actions?: ComponentChildren;
  /** Whether the section is expanded, until the user toggles it. */
  defaultOpen?: boolean;
  /** Renders the content. Called only while the section is expanded. */
  children: () => ComponentChildren;
}

export function Collapsible({ header, actions, defaultOpen = false, children, ...rest }: CollapsibleProps) {
  const [openOverride, setOpenOverride] = useState<boolean | null>(null);
  const isOpen = openOverride ?? defaultOpen;
  return (
    <section class={`collapsible ${rest.class}`}>
      <header>
        <button class="row-button" aria-expanded={isOpen} onClick={() => setOpenOverride(!isOpen)}>
          {header}
          <Icon name={isOpen ? "chevron-down" : "chevron-right"} className="chevron" />
        </button>
        {actions}
      </header>
      {isOpen && children()}
    </section>
  );
}

export function LineCounts({ added, removed }: { added: number; removed: number }) {
  return (
    <span class="line-counts">
      <span class="added">+{added}</span> <span class="removed">-{removed}</span>
    </span>
  );
}

/** Renders plain text with backtick spans as code, the format of the server's messages. */
export function MessageText({ text }: { text: string }) {
  return <>{text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? <code>{part}</code> : part))}</>;
}

/**
 * Replaces control and format characters with `\u{...}` escapes, since they could hide or reorder text that the user is
 * asked to approve.
 */
export function escapeControlCharacters(text: string): string {
  return text.replace(
    /(?![\n\t]|\r$)[\p{Cc}\p{Cf}]/gmu,
    (character) => `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`,
  );
}

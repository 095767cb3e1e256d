/** The attachments of the next request. */

import { computed, signal } from "@preact/signals";
import type { Attachment } from "../../shared/messages";
import { Icon, IconButton } from "../controls";
import { addAttachment, attachments, currentFile, isSameAttachment } from "../state";

const dismissedFileLabel = signal<string | null>(null);

/** The active editor's file or selection, unless the user has removed it or attached it explicitly. */
export const implicitAttachment = computed(() => {
  const file = currentFile.value;
  return file &&
    file.label !== dismissedFileLabel.value &&
    !attachments.value.some((other) => isSameAttachment(other, file))
    ? file
    : undefined;
});

export function attachPastedImages(event: ClipboardEvent): void {
  for (const file of [...(event.clipboardData?.files ?? [])].filter(({ type }) => type.startsWith("image/"))) {
    const reader = new FileReader();
    reader.onload = () => {
      const base64 = (reader.result as string).replace(/^.*?,/, "");
      addAttachment({ label: file.name, icon: "file-media", context: { media_type: file.type, base64 } });
    };
    reader.readAsDataURL(file);
  }
}

function Chip({
  attachment: { label, icon, context },
  isImplicit,
  onRemove,
}: {
  attachment: Attachment;
  isImplicit?: boolean;
  onRemove: () => void;
}) {
  return (
    <span class={isImplicit ? "chip implicit" : "chip"} title={isImplicit ? "Current file or selection" : label}>
      {context.base64 !== undefined && context.media_type ? (
        <img alt="" src={`data:${context.media_type};base64,${context.base64}`} />
      ) : (
        <Icon name={icon} />
      )}
      <span class="truncated">{label}</span>
      <IconButton icon="close" label={`Remove ${label}`} onClick={onRemove} />
    </span>
  );
}

export function AttachmentChips() {
  const file = implicitAttachment.value;
  return (
    <div class="chips">
      {file && <Chip attachment={file} isImplicit onRemove={() => (dismissedFileLabel.value = file.label)} />}
      {attachments.value.map((attachment) => (
        <Chip
          attachment={attachment}
          onRemove={() => (attachments.value = attachments.value.filter((other) => other !== attachment))}
        />
      ))}
    </div>
  );
}

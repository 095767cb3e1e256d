-- Renders the lines below the transcript: the plan, the pending and queued messages, and the activity or usage hints.
local block_renderer = require("agent-ls.chat.block_renderer")
local state = require("agent-ls.state")
local styled_lines = require("agent-ls.ui.styled_lines")
local transcript = require("agent-ls.chat.transcript")

local M = {
  ---@type string? A message that was sent, but that the server has not acknowledged yet.
  pending_message = nil,
  SPINNER_INTERVAL_MS = 120,
}

local SPINNER_FRAMES = { "⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏" }

---Returns whether the footer shows the spinner, and so needs periodic redraws.
---@return boolean
function M.is_animated()
  return (transcript.turn or M.pending_message) ~= nil and not state.dialog_pending
end

local function render_key_hint(key, text)
  return styled_lines.from_chunks({ { key .. (" "):rep(15 - #key), "AgentLsKey" }, { text, "AgentLsMuted" } })
end

---Returns the heading and key hints that an empty chat shows.
local function render_welcome()
  local no_model = state.status and not state.status.model
  return {
    styled_lines.from_chunks({
      { "agent-ls", "AgentLsHeading" },
      { "  " .. vim.fs.basename(state.root or ""), "AgentLsMuted" },
    }),
    styled_lines.BLANK,
    no_model and render_key_hint(":Agent connect", "choose a model first")
      or render_key_hint(":Agent resume", "the last conversation"),
    render_key_hint("@", "attach a file"),
    render_key_hint("/", "commands"),
    render_key_hint("g?", "all keys"),
  }
end

---Returns the line with the spinner and elapsed time, or the notice that a dialog is pending.
local function render_activity()
  if state.dialog_pending then
    return styled_lines.from_chunks({
      { "! Waiting for you", "AgentLsWarning" },
      { "  :Agent answers", "AgentLsMuted" },
    })
  end
  local now = vim.uv.now()
  local seconds = transcript.turn and math.floor((now - transcript.turn.started_at_ms) / 1000) or 0
  local elapsed = seconds < 60 and seconds .. "s" or ("%dm %ds"):format(seconds / 60, seconds % 60)
  return styled_lines.from_chunks({
    { SPINNER_FRAMES[math.floor(now / M.SPINNER_INTERVAL_MS) % #SPINNER_FRAMES + 1] .. " ", "AgentLsAccent" },
    { transcript.activity or "Working" },
    { ("  %s · Ctrl-C stops"):format(elapsed), "AgentLsMuted" },
  })
end

local function render_review_hint()
  local chunks = { { styled_lines.format_count(#state.hunks, "change") .. " to review", "AgentLsTitle" } }
  return { styled_lines.from_chunks(vim.list_extend(chunks, { { "  :Agent next, diff", "AgentLsMuted" } })) }
end

---Returns the footer's lines, at least one, for a window of `width` columns. `covered_rows` is the number of rows that
---a dialog hides.
---@param width integer
---@param covered_rows integer
---@return agent_ls.Line[] lines
function M.render_footer(width, covered_rows)
  local result = {}
  local turn = transcript.turn
  local function add_section(section_lines)
    vim.list_extend(result, { (result[1] or transcript.blocks[1]) and styled_lines.BLANK })
    vim.list_extend(result, section_lines)
  end
  if covered_rows > 0 then -- Blank rows keep the agent's last output visible above the dialog.
    return vim.fn["repeat"]({ styled_lines.BLANK }, covered_rows)
  end
  if turn and turn.todos and turn.todos[1] then
    add_section(block_renderer.render_block({ kind = "plan", todos = turn.todos }, nil, width))
  end
  if M.pending_message then
    add_section(block_renderer.render_block({ kind = "prompt", text = M.pending_message }, nil, width))
  end
  if turn or M.pending_message or state.dialog_pending then
    add_section({ render_activity() })
  elseif #state.hunks > 0 then
    add_section(render_review_hint())
  elseif not transcript.blocks[1] then
    add_section(render_welcome())
  end
  for _, prompt in ipairs(transcript.queued_prompts) do
    table.insert(
      result,
      styled_lines.from_chunks({ { "› queued ", "AgentLsMuted" }, { styled_lines.truncate_text(prompt, width - 9) } })
    )
  end
  return result[1] and result or { styled_lines.BLANK }
end

return M

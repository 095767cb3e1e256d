-- The conversation as a list of blocks, built from events. Live and replayed events use the same code.
local Markdown = require("agent-ls.chat.markdown")

---@class agent_ls.Block
---@field kind "prompt"|"text"|"reasoning"|"tool"|"plan"|"notice"
---@field index? integer
---@field dirty? boolean The block must be rendered again.
---@field discarded? boolean The block is not shown.
---@field expanded? boolean
---@field text? string The text of a prompt or notice, or a tool's output.
---@field turn? integer The turn that a prompt started.
---@field level? "info"|"success"|"warning"|"error" The severity of a notice.
---@field markdown? agent_ls.Markdown
---@field message? string The id of the model's reply.
---@field todos? table[]
---@field call? { name: string, title: string, kind?: string, paths?: string[], arguments?: table }
---@field status? "running"|"ok"|"error"|"denied"
---@field summary? string
---@field diff? string
---@field children? agent_ls.Block[] A subagent's calls.
---@field parent_block? agent_ls.Block For a subagent's call, the tool block that it is rendered in.

local M = {}

local MAX_LIVE_OUTPUT_BYTES = 16000

---@type table<string, agent_ls.Block> By call id.
local tool_blocks

---Resets the transcript to an empty conversation.
function M.clear()
  tool_blocks = {}
  ---@type agent_ls.Block[]
  M.blocks = {}
  ---The index of the first block that changed since the last redraw.
  M.first_dirty_index = math.huge
  ---@type { started_at_ms: integer, todos?: table[] }? The turn that is running.
  M.turn = nil
  ---@type string[]
  M.queued_prompts = {}
  ---@type string? Set by a progress event (slow setup or a workflow step), and cleared by the next event.
  M.activity = nil
end
M.clear()

---Marks `block`, or the top-level block that contains it, to be rendered again.
---@param block agent_ls.Block
function M.mark_dirty(block)
  if block.parent_block then
    return M.mark_dirty(block.parent_block)
  end
  block.dirty = true
  M.first_dirty_index = math.min(M.first_dirty_index, block.index)
end

---Appends `block` to the transcript, and returns it.
---@param block table
---@return agent_ls.Block
function M.add_block(block)
  block.index = #M.blocks + 1
  M.blocks[block.index] = block
  M.mark_dirty(block)
  return block
end

---Returns the nearest block before `index` that is not discarded.
---@param index integer
---@return agent_ls.Block? block
function M.get_previous_block(index)
  local block = M.blocks[index - 1]
  return block and block.discarded and M.get_previous_block(index - 1) or block
end

---Returns whether any prompt in the transcript started a turn.
---@return boolean
function M.has_turns()
  return vim.iter(M.blocks):any(function(block)
    return block.turn ~= nil
  end)
end

local function add_notice(text, level)
  M.add_block({ kind = "notice", text = text, level = level or "info" })
end

---Appends the delta of a `text` or `reasoning` event to its message's block, starting a new block if necessary.
local function append_delta(event)
  if event.parent then -- A subagent's answer is repeated as the output of its tool call.
    return
  end
  local block
  for index = #M.blocks, 1, -1 do -- Skip notices, which may arrive in the middle of a code block.
    block = M.blocks[index]
    if block.kind ~= "notice" then
      break
    end
  end
  if not (block and block.kind == event.type and block.message == event.message and not block.discarded) then
    if not event.delta:find("%S") then
      return
    end
    block = M.add_block({ kind = event.type, message = event.message, markdown = Markdown.new() })
  end
  block.markdown:append(event.delta)
  M.mark_dirty(block)
end

---Adds a running block for `call` under the key `id`, nested in the block of `parent_id` if there is one.
local function start_tool_block(id, call, parent_id)
  local tool_block =
    { kind = "tool", call = call, status = "running", text = "", parent_block = tool_blocks[parent_id] }
  tool_block.discarded = call.name == "todo_write" -- The plan is shown instead, unless the call fails.
  tool_blocks[id] = tool_block
  if tool_block.parent_block then
    tool_block.parent_block.children = tool_block.parent_block.children or {}
    table.insert(tool_block.parent_block.children, tool_block)
    M.mark_dirty(tool_block)
  else
    M.add_block(tool_block)
  end
end

---Copies `fields` into the tool block `id`, if it exists.
local function update_tool_block(id, fields)
  local tool_block = tool_blocks[id]
  if tool_block then
    for name, value in pairs(fields) do
      tool_block[name] = value
    end
    M.mark_dirty(tool_block)
  end
end

---Returns the key in `tool_blocks` for the call in `event`. A subagent's call ids are prefixed with the parent's id.
local function get_tool_block_id(event)
  return event.parent and event.parent .. "/" .. event.id or event.id
end

local TOOL_STATUS_BY_CHECK_STATUS = { running = "running", passed = "ok", failed = "error", skipped = "denied" }
local NOTICE_LEVEL_BY_VERIFICATION = { verified = "success", failed = "error", unverified = "info" }

---Handlers by event type.
---@type table<string, fun(event: table)>
local event_handlers = { text = append_delta, reasoning = append_delta }

function event_handlers.turn_started(event)
  M.turn = { started_at_ms = vim.uv.now() }
  M.add_block({ kind = "prompt", text = event.prompt, turn = event.turn })
end

function event_handlers.message_joined(event)
  M.add_block({ kind = "prompt", text = event.text })
end

function event_handlers.queue_changed(event)
  M.queued_prompts = event.prompts
end

function event_handlers.retry(event)
  for _, block in ipairs(M.blocks) do
    if block.message == event.message then
      block.discarded = true
      M.mark_dirty(block)
    end
  end
  add_notice(("%s Trying again in %.0f s."):format(event.error.message, event.delay), "warning")
end

function event_handlers.tool_started(event)
  start_tool_block(get_tool_block_id(event), event, event.parent)
end

function event_handlers.tool_output(event)
  local tool_block = tool_blocks[get_tool_block_id(event)]
  update_tool_block(
    get_tool_block_id(event),
    { text = tool_block and (tool_block.text .. event.delta):sub(-MAX_LIVE_OUTPUT_BYTES) }
  )
end

function event_handlers.tool_finished(event)
  update_tool_block(get_tool_block_id(event), {
    status = event.status,
    text = event.output,
    summary = event.summary,
    diff = event.diff,
    discarded = event.name == "todo_write" and event.status == "ok",
  })
end

function event_handlers.check(event)
  local id = "check " .. event.command
  if not (tool_blocks[id] and tool_blocks[id].status == "running") then
    start_tool_block(id, { name = "check", title = event.command, kind = "execute" })
  end
  update_tool_block(
    id,
    { status = TOOL_STATUS_BY_CHECK_STATUS[event.status], text = event.output, summary = event.status }
  )
end

function event_handlers.plan(event)
  if M.turn then
    M.turn.todos = event.todos
  end
end

function event_handlers.notice(event)
  add_notice(event.text, event.level)
end

function event_handlers.compacted(event)
  local format_token_count = require("agent-ls.status").format_token_count
  add_notice(
    ("Compacted the conversation from %s to %s tokens."):format(
      format_token_count(event.tokens_before),
      format_token_count(event.tokens_after)
    )
  )
end

function event_handlers.progress(event)
  M.activity = event.label .. (event.total and (" %d%%"):format(100 * event.done / math.max(event.total, 1)) or "")
end

function event_handlers.node(event)
  if event.state == "started" then
    add_notice("Step: " .. event.name)
  end
end

function event_handlers.turn_ended(event)
  for id, tool_block in pairs(tool_blocks) do
    if tool_block.status == "running" then
      update_tool_block(id, { status = "denied", summary = "stopped" })
    end
  end
  if M.turn and M.turn.todos and M.turn.todos[1] then
    M.add_block({ kind = "plan", todos = M.turn.todos })
  end
  local verification = event.verification
  if verification and (verification.status ~= "unverified" or (verification.checks or {})[1]) then
    local reason = (verification.reason or "") ~= "" and ": " .. verification.reason or ""
    add_notice(
      verification.status:gsub("^%l", string.upper) .. reason,
      NOTICE_LEVEL_BY_VERIFICATION[verification.status]
    )
  end
  if event.reason == "cancelled" then
    add_notice("Stopped.", "warning")
  elseif event.error then
    add_notice(event.error.message, "error")
  end
  tool_blocks = {}
  M.turn = nil
  M.queued_prompts = {}
end

local MAIN_AGENT_EVENTS = { turn_started = true, turn_ended = true, plan = true, compacted = true }

---Updates the transcript for `event`. Ignores unknown types, and `MAIN_AGENT_EVENTS` that come from a subagent.
---@param event table
function M.apply_event(event)
  M.activity = nil
  if event_handlers[event.type] and not (event.parent and MAIN_AGENT_EVENTS[event.type]) then
    event_handlers[event.type](event)
  end
end

return M

-- Renders each kind of transcript block as styled lines.
local styled_lines = require("agent-ls.ui.styled_lines")

local M = {}

local INDENT = "  "
local PREVIEW_LINE_COUNTS = { diff = 14, live_output = 8, output = 4, children = 3 }
local STATUS_ICONS = {
  running = { "● ", "AgentLsAccent" },
  ok = { "✓ ", "AgentLsSuccess" },
  error = { "✗ ", "AgentLsError" },
  denied = { "⊘ ", "AgentLsWarning" },
}
local NOTICE_PREFIXES = {
  info = { "· ", "AgentLsMuted" },
  success = { "✓ ", "AgentLsSuccess" },
  warning = { "! ", "AgentLsWarning" },
  error = { "✗ ", "AgentLsError" },
}
local TODO_STYLES = {
  completed = { { "✓ ", "AgentLsSuccess" }, "AgentLsMuted" },
  in_progress = { { "● ", "AgentLsAccent" }, "AgentLsTitle" },
  pending = { { "○ ", "AgentLsMuted" } },
}
local TOOL_LABELS = { bash = "Run", apply_patch = "Patch", todo_write = "Plan", webfetch = "Fetch", ls = "List" }

---Splits the command output `text` into rows. Removes escape sequences, and keeps only what follows a row's last
---carriage return.
---@return string[]
local function split_terminal_output(text)
  local plain = text:gsub("\27%[[0-?]*[ -/]*[@-~]", ""):gsub("\r$", "")
  return vim.tbl_map(function(row)
    return row:match("^.*\r(.*)") or row
  end, plain:find("%S") and styled_lines.split_text(plain) or {})
end

---Returns the first line of the tool call `block`: its status icon, name, title and summary, fitted to `width`.
---@param block agent_ls.Block
---@return agent_ls.Line
local function render_tool_header(block, width, indent)
  local call = assert(block.call)
  local chunks = {}
  local name = TOOL_LABELS[call.name]
    or call.name:gsub("^mcp__(.-)__", "%1: "):gsub("^%l+$", function(word)
      return word:sub(1, 1):upper() .. word:sub(2)
    end)
  local summary = (block.summary or "") ~= "" and block.summary or block.status == "denied" and "denied" or ""
  local added, removed = summary:match("^(%+%d+) (%-%d+)$")
  summary = styled_lines.truncate_text(summary, math.floor(width / 3))
  local title_width = width - #indent - #name - vim.api.nvim_strwidth(summary) - 5
  vim.list_extend(chunks, { { indent }, STATUS_ICONS[block.status], { name, "AgentLsTitle" } })
  table.insert(chunks, { " " .. styled_lines.truncate_text(call.title, math.max(title_width, 10)) })
  if added then
    vim.list_extend(chunks, { { "  " .. added, "AgentLsAddedSign" }, { " " .. removed, "AgentLsRemovedSign" } })
  elseif summary ~= "" then
    table.insert(chunks, { "  " .. summary, "AgentLsMuted" })
  end
  local path = call.paths and call.paths[1]
  return styled_lines.from_chunks(
    chunks,
    { location = path and { path = path, line = tonumber((call.arguments or {}).offset) } }
  )
end

---Returns the line that replaces `count` hidden lines.
local function render_hidden_count(count)
  return styled_lines.from_chunks({ { ("%s▸ %d more"):format(INDENT, count), "AgentLsMuted" } })
end

---Returns the first `count` lines of `body`, or the last if `from_end` is true, and a line that counts the rest.
---Returns all of `body` if only one line would be hidden.
---@param body agent_ls.Line[]
---@return agent_ls.Line[] body
local function limit_lines(body, count, from_end)
  if #body <= count + 1 then
    return body
  elseif from_end then
    return vim.list_extend({ render_hidden_count(#body - count) }, body, #body - count + 1)
  end
  return vim.list_extend(vim.list_slice(body, 1, count), { render_hidden_count(#body - count) })
end

---Truncates each line of `body` to `width` in place, and returns `body`.
---@param body agent_ls.Line[]
local function truncate_lines(body, width)
  for _, line in ipairs(body) do
    line.text = styled_lines.truncate_text(line.text:gsub("\t", "    "), width)
  end
  return body
end

---Returns the output of the tool call `block`. Unless it is expanded, that is only the end of a command's output, or
---the start of any other.
---@param block agent_ls.Block
local function render_tool_output(block, width)
  local rows = split_terminal_output(block.text)
  local output_lines = vim.tbl_map(function(row)
    return { text = INDENT .. row, spans = { { 0, #INDENT + #row, "AgentLsMuted" } } }
  end, rows)
  if block.expanded then
    return output_lines
  end
  local is_command = block.call.kind == "execute"
  output_lines = limit_lines(
    output_lines,
    block.status == "running" and PREVIEW_LINE_COUNTS.live_output or PREVIEW_LINE_COUNTS.output,
    is_command
  )
  return is_command and truncate_lines(output_lines, width) or output_lines
end

---Render functions by block kind.
---@type table<string, fun(block: agent_ls.Block, width: integer): agent_ls.Line[]>
local renderers = {}

function renderers.tool(block, width)
  local result = { render_tool_header(block, width, "") }
  local arguments = block.call.arguments or {}
  local full_input = arguments.command or arguments.prompt or block.call.title
  if block.expanded and type(full_input) == "string" and not result[1].text:find(full_input, 1, true) then
    vim.list_extend(result, styled_lines.from_text(full_input, nil, { INDENT }))
  end
  local children = vim.tbl_map(function(child)
    return render_tool_header(child, width, INDENT)
  end, block.children or {})
  if block.expanded or block.status == "running" then
    vim.list_extend(result, block.expanded and children or limit_lines(children, PREVIEW_LINE_COUNTS.children, true))
  end
  if (block.diff or "") ~= "" and block.call.kind ~= "execute" then
    local diff = styled_lines.from_diff(block.diff, {})
    local changed_lines = vim.tbl_filter(function(line)
      return line.background ~= nil or not line.code
    end, diff)
    result[1].location = changed_lines[1] and changed_lines[1].location or result[1].location
    vim.list_extend(
      result,
      block.expanded and diff or truncate_lines(limit_lines(changed_lines, PREVIEW_LINE_COUNTS.diff), width)
    )
  elseif block.expanded or block.call.kind == "execute" or block.status == "error" or block.status == "denied" then
    vim.list_extend(result, render_tool_output(block, width))
  end
  return result
end

function renderers.prompt(block)
  local result = styled_lines.from_text(block.text, nil, { "› ", "AgentLsAccent" })
  for _, line in ipairs(result) do
    line.background = "AgentLsPrompt"
  end
  return block.expanded and result or limit_lines(result, 2 * PREVIEW_LINE_COUNTS.diff)
end

function renderers.text(block)
  return block.markdown:get_lines()
end

function renderers.reasoning(block, width)
  local reasoning_lines = block.markdown:get_lines()
  local last_line_preview = block.expanded and ""
    or "  " .. (reasoning_lines[#reasoning_lines] or styled_lines.BLANK).text:gsub("%*%*", "")
  local title = (block.expanded and "▾" or "▸") .. " Thinking" .. last_line_preview
  local result = { styled_lines.from_chunks({ { styled_lines.truncate_text(title, width), "AgentLsMuted" } }) }
  for _, line in ipairs(block.expanded and reasoning_lines or {}) do
    table.insert(result, styled_lines.from_chunks({ { INDENT .. line.text, "AgentLsMuted" } }))
  end
  return result
end

function renderers.plan(block)
  local completed_count = #vim.tbl_filter(function(todo)
    return todo.status == "completed"
  end, block.todos)
  local progress = ("  %d/%d done"):format(completed_count, #block.todos)
  local result = { styled_lines.from_chunks({ { "Plan", "AgentLsTitle" }, { progress, "AgentLsMuted" } }) }
  -- Fold a completed plan, so that it does not push the answer out of a short window.
  for _, todo in ipairs((block.expanded or completed_count < #block.todos) and block.todos or {}) do
    local icon, group = unpack(TODO_STYLES[todo.status])
    table.insert(result, styled_lines.from_chunks({ icon, { todo.content, group } }))
  end
  return result
end

function renderers.notice(block)
  local prefix = NOTICE_PREFIXES[block.level]
  return styled_lines.from_text(block.text, prefix[2], prefix)
end

---Consecutive blocks of these kinds have no blank line between them.
local COMPACT_KINDS = { tool = true, reasoning = true }

---Returns the lines of `block` for a window of `width` columns, with a leading blank line if it must be separated from
---`previous_block`. A discarded block has no lines.
---@param block agent_ls.Block
---@param previous_block? agent_ls.Block
---@param width integer
---@return agent_ls.Line[]
function M.render_block(block, previous_block, width)
  if block.discarded then
    return {}
  end
  local result = renderers[block.kind](block, width)
  if previous_block and not (COMPACT_KINDS[block.kind] and COMPACT_KINDS[previous_block.kind]) then
    table.insert(result, 1, styled_lines.BLANK)
  end
  return result
end

return M

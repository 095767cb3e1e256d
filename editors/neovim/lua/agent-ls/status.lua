-- Formats the agent's status as one line, for the winbar and for statuslines.
local state = require("agent-ls.state")

local M = {}

local SEPARATOR = " · "
local POSTURE_HIGHLIGHTS = { plan = "AgentLsAccent", auto = "AgentLsSuccess", full = "AgentLsError" }

---Abbreviates `count`, as in "950", "1.2k", "200k" or "1M".
---@param count integer
---@return string
function M.format_token_count(count)
  if count < 1000 then
    return tostring(count)
  end
  local text = count < 1e6 and (count < 1e4 and "%.1fk" or "%.0fk"):format(count / 1e3) or ("%.1fM"):format(count / 1e6)
  return (text:gsub("%.0", ""))
end

---Returns chunks for the model, thinking level, posture, context size and cost. `abbreviate` omits the provider and the
---thinking level.
---@param abbreviate? boolean
---@return agent_ls.Chunk[]
local function get_status_chunks(abbreviate)
  local status = state.status
  if not status then
    return {}
  end
  local model = status.model or "no model"
  local chunks =
    { { abbreviate and model:match("[^/]*$") or model, status.model and "AgentLsTitle" or "AgentLsWarning" } }
  if status.thinking and not abbreviate then
    table.insert(chunks, { status.thinking, "AgentLsMuted" })
  end
  table.insert(chunks, { status.posture, POSTURE_HIGHLIGHTS[status.posture] or "AgentLsMuted" })
  if status.context_tokens > 0 then
    local context_window = status.context_window
    table.insert(chunks, {
      M.format_token_count(status.context_tokens)
        .. (context_window and "/" .. M.format_token_count(context_window) or " tokens"),
      context_window and status.context_tokens > 0.8 * context_window and "AgentLsWarning" or "AgentLsMuted",
    })
  end
  if status.cost and status.cost > 0 then
    table.insert(chunks, { (status.cost < 0.1 and "$%.3f" or "$%.2f"):format(status.cost), "AgentLsMuted" })
  end
  return chunks
end

---Joins the text of `chunks` with separators, without highlights.
local function join_chunks(chunks)
  return vim
    .iter(chunks)
    :map(function(chunk)
      return chunk[1]
    end)
    :join(SEPARATOR)
end

---Returns the status as plain text. It contains no `%`, because some statusline plugins evaluate their components.
---@return string text
function M.format_statusline()
  local chunks = get_status_chunks(true)
  if state.dialog_pending or state.status and state.status.busy then
    table.insert(chunks, 1, { state.dialog_pending and "waiting for you" or "working" })
  end
  if #state.hunks > 0 then
    table.insert(chunks, { #state.hunks .. " to review" })
  end
  return (join_chunks(chunks):gsub("[%%%c]", ""))
end

---Escapes `text` for literal use in 'statusline' or 'winbar'.
---@param text string
---@return string literal
function M.escape_statusline(text)
  return (text:gsub("%c", " "):gsub("%%", "%%%%"))
end

---Returns the 'winbar' value for a transcript window of `width` columns: the status, and the session title if it fits.
---@param width integer
---@return string
function M.format_winbar(width)
  local chunks = get_status_chunks(vim.api.nvim_strwidth(join_chunks(get_status_chunks())) + 2 > width)
  local items = vim.tbl_map(function(chunk)
    return ("%%#%s#%s"):format(chunk[2], M.escape_statusline(chunk[1]))
  end, chunks)
  local title = state.status and state.status.title or ""
  local title_width = width - vim.api.nvim_strwidth(join_chunks(chunks)) - 5
  title = title_width >= 12 and require("agent-ls.ui.styled_lines").truncate_text(title, title_width) or ""
  return ("%%#AgentLsMuted# %s%%=%%#AgentLsMuted#%s "):format(
    table.concat(items, "%#AgentLsMuted#" .. SEPARATOR),
    M.escape_statusline(title)
  )
end

return M

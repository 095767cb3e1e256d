-- Draws a buffer's open hunks with extmarks: added lines are highlighted, and removed lines are virtual lines.
local api = vim.api
local styled_lines = require("agent-ls.ui.styled_lines")
require("agent-ls.ui.highlights")

local M = {}

local namespace = api.nvim_create_namespace("agent-ls.review")
local MAX_REMOVED_LINES = 200
local PADDING = (" "):rep(400) -- Virtual lines have no background beyond their text.

---@type table<integer, table<string, integer[]>> By buffer and hunk id. The first extmark spans the hunk.
local extmark_ids = {}

---Splits `text` into lines as a buffer holds them, without a byte order mark.
local function split_hunk_text(text)
  return text == "" and {} or styled_lines.split_text((text:gsub("^\239\187\191", "")))
end

---Returns the byte lengths of the common prefix and suffix of `old_line` and `new_line`, cut back to whole words. The
---prefix length is nil if together they cover less than a quarter of `old_line`.
---@return integer? prefix_length
---@return integer suffix_length
local function get_common_affix_lengths(old_line, new_line)
  local min_length = math.min(#old_line, #new_line)
  local prefix_length = 0
  local suffix_length = 0
  while prefix_length < min_length and old_line:byte(prefix_length + 1) == new_line:byte(prefix_length + 1) do
    prefix_length = prefix_length + 1
  end
  while
    suffix_length < min_length - prefix_length
    and old_line:byte(-suffix_length - 1) == new_line:byte(-suffix_length - 1)
  do
    suffix_length = suffix_length + 1
  end
  prefix_length = prefix_length - #old_line:sub(1, prefix_length):reverse():match("^[%w_\128-\255]*")
  suffix_length = suffix_length - #old_line:sub(#old_line - suffix_length + 1):match("^[%w_\128-\255]*")
  local shared = vim.trim(old_line:sub(1, prefix_length) .. old_line:sub(#old_line - suffix_length + 1))
  return #shared * 4 >= #vim.trim(old_line) and prefix_length or nil, suffix_length
end

---Adds the extmarks for `hunk`, which replaced `old_lines` with `new_lines`, and returns their ids.
---@param hunk agent_ls.Hunk
---@return integer[]
local function draw_hunk(buffer, hunk, old_lines, new_lines)
  local ids = {}
  local virtual_lines = {}
  local line_count = api.nvim_buf_line_count(buffer)
  local function add_extmark(row, column, options)
    table.insert(ids, api.nvim_buf_set_extmark(buffer, namespace, row, column, options))
  end
  local start_row = math.min(hunk.start, line_count - 1)
  local sign_group = new_lines[1] and "AgentLsAddedSign" or "AgentLsRemovedSign"
  add_extmark(start_row, 0, {
    end_row = new_lines[1] and hunk["end"] or start_row,
    hl_group = "AgentLsAdded",
    hl_eol = true,
    priority = 90, -- Lower than syntax highlighting.
    strict = false,
  })
  add_extmark(start_row, 0, {
    end_row = math.max(start_row, hunk["end"] - 1),
    sign_text = new_lines[1] and "▎" or hunk.start < line_count and "▔" or "▁",
    sign_hl_group = sign_group,
    priority = 9, -- Lower than diagnostic signs, and higher than git signs.
  })
  for index, text in ipairs(vim.list_slice(old_lines, 1, MAX_REMOVED_LINES)) do
    local prefix_length, suffix_length = get_common_affix_lengths(text, new_lines[index] or "")
    if prefix_length and #old_lines == #new_lines then
      virtual_lines[index] = {
        { text:sub(1, prefix_length), "AgentLsRemoved" },
        { text:sub(prefix_length + 1, #text - suffix_length), "AgentLsRemovedText" },
        { text:sub(#text - suffix_length + 1) .. PADDING, "AgentLsRemoved" },
      }
      add_extmark(
        start_row + index - 1,
        prefix_length,
        { end_col = #new_lines[index] - suffix_length, hl_group = "AgentLsAddedText", priority = 91 }
      )
    else
      virtual_lines[index] = { { text .. PADDING, "AgentLsRemoved" } }
    end
  end
  if #old_lines > MAX_REMOVED_LINES then
    local overflow_text = ("… and %d more removed lines; :Agent diff shows them"):format(
      #old_lines - MAX_REMOVED_LINES
    )
    table.insert(virtual_lines, { { overflow_text, "AgentLsMuted" } })
  end
  if virtual_lines[1] then
    add_extmark(start_row, 0, { virt_lines = virtual_lines, virt_lines_above = hunk.start < line_count })
  end
  return ids
end

---Scrolls the windows that show line 1 of `buffer` to reveal up to `count` virtual lines above it, which Neovim would
---otherwise hide.
local function reveal_top_virtual_lines(buffer, count)
  for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
    api.nvim_win_call(window, function()
      if vim.fn.line("w0") == 1 then
        vim.fn.winrestview({ topfill = math.min(count, vim.fn.winheight(0) - vim.fn.winline()) })
      end
    end)
  end
end

---Replaces the extmarks in `buffer` with those for `hunks`.
---@param buffer integer
---@param hunks agent_ls.Hunk[]
function M.set_hunks(buffer, hunks)
  local previous_ids = extmark_ids[buffer] or {}
  local current_ids = {}
  local line_count = api.nvim_buf_line_count(buffer)
  for _, hunk in ipairs(hunks) do
    local old_lines = split_hunk_text(hunk.old ~= hunk.new and hunk.old or "")
    local new_lines = api.nvim_buf_get_lines(buffer, hunk.start, hunk["end"], false)
    if hunk.start <= line_count and vim.deep_equal(new_lines, split_hunk_text(hunk.new)) then
      current_ids[hunk.id] = draw_hunk(buffer, hunk, old_lines, new_lines)
      if hunk.start == 0 and old_lines[1] and not previous_ids[hunk.id] then
        reveal_top_virtual_lines(buffer, #old_lines)
      end
    else
      -- The buffer changed after the server computed the hunk. Keep the old extmarks, which moved with the text, until
      -- the server sends an update.
      current_ids[hunk.id] = previous_ids[hunk.id]
      previous_ids[hunk.id] = nil
    end
  end
  for _, ids in pairs(previous_ids) do
    for _, id in ipairs(ids) do
      api.nvim_buf_del_extmark(buffer, namespace, id)
    end
  end
  extmark_ids[buffer] = next(current_ids) and current_ids or nil
end

---Returns the first and last row (1-based) of `hunk`. Uses its extmark if it has one, since that may be more recent
---than the server's position. A pure deletion is on the line that follows it.
---@param buffer? integer
---@param hunk agent_ls.Hunk
---@return integer first_row
---@return integer last_row
function M.get_hunk_rows(buffer, hunk)
  local ids = vim.tbl_get(extmark_ids, buffer or 0, hunk.id)
  local start_row = buffer and (ids and api.nvim_buf_get_extmark_by_id(buffer, namespace, ids[1], {})[1]) or hunk.start
  start_row = buffer and math.min(start_row, api.nvim_buf_line_count(buffer) - 1) or start_row
  return start_row + 1, start_row + math.max(hunk["end"] - hunk.start, 1)
end

return M

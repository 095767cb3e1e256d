-- Writes styled lines to a buffer. Only visible rows are highlighted, so the cost does not grow with the buffer.
local api = vim.api
local syntax = require("agent-ls.ui.syntax")
require("agent-ls.ui.highlights")

local M = {}

local namespace = api.nvim_create_namespace("agent-ls.buffer_renderer")
local MAX_CONTEXT_ROWS = 60
local MAX_CODE_LINE_BYTES = 1000
local MAX_MARKDOWN_LINE_BYTES = 4000

---Replaces the rows of `buffer` from `start_row` to `end_row` (0-based, end-exclusive) with `lines`, unhighlighted.
---@param buffer integer
---@param start_row integer
---@param end_row integer
---@param lines agent_ls.Line[]
function M.write_lines(buffer, start_row, end_row, lines)
  local texts = {}
  for index, line in ipairs(lines) do
    texts[index] = line.text
    line.is_highlighted = false
  end
  if start_row ~= end_row then
    api.nvim_buf_clear_namespace(buffer, namespace, start_row, end_row)
  end
  vim.bo[buffer].modifiable = true
  api.nvim_buf_set_lines(buffer, start_row, end_row, false, texts)
  vim.bo[buffer].modifiable = false
end

---Adds an extmark for each of `spans` on the 1-based `row`, shifted right by `column_offset` bytes.
local function highlight_spans(buffer, row, spans, column_offset)
  for _, span in ipairs(spans or {}) do
    api.nvim_buf_set_extmark(buffer, namespace, row - 1, column_offset + span[1], {
      end_col = column_offset + span[2],
      hl_group = span[3],
      conceal = span.conceal,
      strict = false,
    })
  end
end

---Highlights `first_row` to `last_row`, which belong to one code block. Up to `MAX_CONTEXT_ROWS` earlier rows of the
---block are parsed as context.
local function highlight_code(buffer, get_line, first_row, last_row)
  local code = get_line(first_row).code
  local context_row = first_row
  local rows = {}
  while context_row > math.max(1, first_row - MAX_CONTEXT_ROWS) and get_line(context_row - 1).code == code do
    context_row = context_row - 1
  end
  for row = context_row, last_row do
    local line = get_line(row)
    table.insert(rows, #line.text <= MAX_CODE_LINE_BYTES and line.text:sub((line.code_offset or 0) + 1) or "")
  end
  local spans = syntax.get_code_spans(rows, code.filetype, first_row - context_row + 1)
  for row = first_row, last_row do
    highlight_spans(buffer, row, spans[row - context_row + 1], get_line(row).code_offset or 0)
  end
end

---Highlights the rows visible in `window` that are not highlighted yet. `get_line` returns the line at a 1-based row.
---@param window integer
---@param get_line fun(row: integer): agent_ls.Line
function M.highlight_visible_rows(window, get_line)
  local buffer = api.nvim_win_get_buf(window)
  local top_row = vim.fn.line("w0", window)
  local bottom_row = math.min(top_row + api.nvim_win_get_height(window), api.nvim_buf_line_count(buffer))
  local code_start_row
  for row = top_row, bottom_row do
    local line = get_line(row)
    if not line.is_highlighted then
      line.is_highlighted = true
      if line.background then
        api.nvim_buf_set_extmark(buffer, namespace, row - 1, 0, { line_hl_group = line.background })
      end
      highlight_spans(buffer, row, line.spans, 0)
      if line.has_markdown and #line.text <= MAX_MARKDOWN_LINE_BYTES then
        highlight_spans(buffer, row, syntax.get_markdown_spans(line.text), 0)
      elseif line.code and line.code.filetype then
        code_start_row = code_start_row or row
        local next_line = row < bottom_row and get_line(row + 1)
        if not next_line or next_line.is_highlighted or next_line.code ~= line.code then
          highlight_code(buffer, get_line, code_start_row, row)
          code_start_row = nil
        end
      end
    end
  end
end

return M

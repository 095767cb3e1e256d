-- Handles `agentLs/diagnostics` by collecting diagnostics from the user's other language servers.
local api = vim.api
local buffers = require("agent-ls.buffers")

local M = {}

local PUBLISH_METHOD = "textDocument/publishDiagnostics"
local PULL_METHOD = "textDocument/diagnostic"

---@class agent_ls.PublishState
---@field versions table<integer, integer> By buffer, the version that the last published diagnostics describe.
---@field never_publishes? boolean A wait timed out and it has never published, like a formatting-only server.

---@type table<vim.lsp.Client, agent_ls.PublishState>
local publish_states = setmetatable({}, { __mode = "k" })

---Returns the publish state of `client`. The first call wraps the client's `publishDiagnostics` handler, because only
---that notification shows which buffer version the diagnostics describe.
---@param client vim.lsp.Client
---@return agent_ls.PublishState
local function get_publish_state(client)
  if not publish_states[client] then
    local publish_state = { versions = {} }
    local original_handler = client.handlers[PUBLISH_METHOD]
    publish_states[client] = publish_state
    client.handlers = vim.tbl_extend("force", client.handlers, {
      [PUBLISH_METHOD] = function(err, params, ...)
        local buffer = buffers.find_loaded_buffer(params.uri)
        if buffer then
          publish_state.versions[buffer] = tonumber(params.version) or vim.lsp.util.buf_versions[buffer]
        end
        publish_state.never_publishes = false
        return (original_handler or vim.lsp.handlers[PUBLISH_METHOD])(err, params, ...)
      end,
    })
  end
  return publish_states[client]
end

---Returns the clients other than agent-ls that match `filter`, including uninitialized ones.
---@param filter table
---@return vim.lsp.Client[]
local function get_other_clients(filter)
  return vim.tbl_filter(function(client)
    return client.name ~= "agent-ls"
  end, vim.lsp.get_clients(vim.tbl_extend("force", filter, { _uninitialized = true })))
end

---Starts recording the publish state of every other client, including those that attach later.
function M.track_other_clients()
  local group = api.nvim_create_augroup("agent-ls.diagnostics", {})
  vim.iter(get_other_clients({})):each(get_publish_state)
  api.nvim_create_autocmd("LspAttach", {
    group = group,
    callback = function(event)
      vim.iter(get_other_clients({ id = event.data.client_id })):each(get_publish_state)
    end,
  })
  api.nvim_create_autocmd("BufReadPost", { -- A reload may reuse a version number for new text.
    group = group,
    callback = function(event)
      for _, publish_state in pairs(publish_states) do
        publish_state.versions[event.buf] = nil
      end
    end,
  })
end

---Loads `uri` in a hidden buffer for the other servers, and returns it, or nil if the file is unreadable. agent-ls
---stays detached until a window shows the buffer; otherwise the agent would edit a buffer that the user cannot see.
---@param uri string
---@return integer?
local function load_hidden_buffer(uri)
  if vim.fn.filereadable(vim.uri_to_fname(uri)) == 0 then
    return nil
  end
  local buffer = vim.uri_to_bufnr(uri)
  vim.b[buffer].agent_ls_hidden = true
  vim.bo[buffer].swapfile = false
  api.nvim_create_autocmd({ "BufWinEnter", "BufUnload" }, {
    group = api.nvim_create_augroup("agent-ls.hidden." .. buffer, {}),
    buffer = buffer,
    callback = function(event)
      if vim.b[buffer].agent_ls_loading then
        return
      end
      api.nvim_del_augroup_by_id(event.group)
      vim.b[buffer].agent_ls_hidden = nil
      vim.schedule(function()
        pcall(api.nvim_set_option_value, "swapfile", vim.go.swapfile, { buf = buffer })
      end)
    end,
  })
  vim.b[buffer].agent_ls_loading = true
  pcall(vim.fn.bufload, buffer)
  vim.b[buffer].agent_ls_loading = nil
  buffers.track_buffer(buffer)
  return buffer
end

---Unloads the unmodified buffers that were loaded only to collect diagnostics.
function M.unload_hidden_buffers()
  for _, buffer in ipairs(api.nvim_list_bufs()) do
    if vim.b[buffer].agent_ls_hidden and not vim.bo[buffer].modified then
      pcall(api.nvim_buf_delete, buffer, { unload = true })
    end
  end
end

---A query for one client's diagnostics on the current text of one buffer.
---@class agent_ls.DiagnosticQuery
---@field client vim.lsp.Client
---@field buffer integer
---@field request_sent? boolean
---@field pulled_diagnostics? lsp.Diagnostic[]

---Returns whether `query` is finished. Sends the pull request if the client supports one and none is in flight.
---@param query agent_ls.DiagnosticQuery
---@return boolean finished
local function poll_query(query)
  local client = query.client
  local buffer = query.buffer
  if query.pulled_diagnostics or client:is_stopped() or not api.nvim_buf_is_loaded(buffer) then
    return true
  elseif not client.initialized then
    return false
  elseif not client:supports_method(PULL_METHOD, buffer) then
    local publish_state = get_publish_state(client)
    return publish_state.never_publishes or publish_state.versions[buffer] == vim.lsp.util.buf_versions[buffer]
  elseif not query.request_sent then
    query.request_sent = true
    client:request(PULL_METHOD, { textDocument = { uri = vim.uri_from_bufnr(buffer) } }, function(err, report)
      if err and err.code == vim.lsp.protocol.ErrorCodes.ServerCancelled then
        query.request_sent = false
      else
        query.pulled_diagnostics = report and report.items or {}
      end
    end, buffer)
  end
  return false
end

---Returns the diagnostics for `query`, or nil if the client is uninitialized or has not answered the pull request.
---@param query agent_ls.DiagnosticQuery
---@return lsp.Diagnostic[]? diagnostics
local function get_query_result(query)
  local client = query.client
  local buffer = query.buffer
  if not poll_query(query) then
    if not client.initialized or client:supports_method(PULL_METHOD, buffer) then
      return nil
    end
    -- Many servers publish only when their diagnostics change, so do not wait again for this version.
    local publish_state = get_publish_state(client)
    publish_state.versions[buffer] = vim.lsp.util.buf_versions[buffer]
    publish_state.never_publishes = publish_state.never_publishes == nil
  end
  if not api.nvim_buf_is_loaded(buffer) then
    return {}
  end
  local namespace = vim.lsp.diagnostic.get_namespace(client.id, false)
  return query.pulled_diagnostics or vim.lsp.diagnostic.from(vim.diagnostic.get(buffer, { namespace = namespace }))
end

---Suspends the current coroutine for `milliseconds`.
local function sleep_async(milliseconds)
  local thread = coroutine.running()
  vim.defer_fn(function()
    assert(coroutine.resume(thread))
  end, milliseconds)
  coroutine.yield()
end

---Returns the diagnostics for each of `params.uris`, waiting at most `params.wait_ms`. Runs in the coroutine of the
---server's request, and never blocks the editor.
---@param params { uris: string[], wait_ms: integer }
function M.collect_diagnostics(params)
  local deadline = vim.uv.now() + params.wait_ms
  local results_by_buffer = {}
  local queries = {}
  local results = vim.tbl_map(function(uri)
    local buffer = buffers.find_loaded_buffer(uri) or load_hidden_buffer(uri)
    local result = { uri = uri, diagnostics = {} }
    if buffer then
      buffers.reload_if_changed(buffer)
      results_by_buffer[buffer] = result
    end
    return result
  end, params.uris)
  sleep_async(0) -- Neovim attaches clients to a new buffer in a scheduled callback.
  for buffer in pairs(results_by_buffer) do
    for _, client in ipairs(get_other_clients({ bufnr = buffer })) do
      table.insert(queries, { client = client, buffer = buffer })
    end
  end
  while vim.list_contains(vim.tbl_map(poll_query, queries), false) and vim.uv.now() < deadline do
    sleep_async(5)
  end
  for _, query in ipairs(queries) do
    local result = results_by_buffer[query.buffer]
    local diagnostics = get_query_result(query)
    result.diagnostics = result.diagnostics and diagnostics and vim.list_extend(result.diagnostics, diagnostics)
  end
  -- Omit a file if a client did not answer: after an empty list, its existing errors would be reported as new.
  return vim.tbl_filter(function(result)
    return result.diagnostics ~= nil
  end, results)
end

return M

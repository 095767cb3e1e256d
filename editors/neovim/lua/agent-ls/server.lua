-- Manages the LSP client. One server process serves all projects, and is attached to every file buffer.
local api = vim.api
local config = require("agent-ls.config")
local state = require("agent-ls.state")

local M = {}

local PROTOCOL_VERSION = 1

---@type integer?
local client_id
---@type fun(client: vim.lsp.Client)[] Each sends a request that was made before initialization.
local pending_requests = {}
---@type fun()? Set while a restart waits for the server to exit.
local after_exit_callback

---Returns the shell command that installs the matching server. The plugin is a clone of the whole repository, so the
---command installs from that clone.
---@return string
function M.get_install_command()
  local source = assert(vim.uv.fs_realpath(debug.getinfo(1, "S").source:sub(2)))
  return "uv tool install --reinstall " .. vim.fn.shellescape(vim.fn.fnamemodify(source, ":h:h:h:h:h"))
end

---Returns the plugin's client, which may not be initialized yet, or nil if the server is not running.
---@return vim.lsp.Client? client
function M.get_client()
  return client_id and vim.lsp.get_client_by_id(client_id)
end

---Returns whether `buffer` is loaded and has the absolute path of a file, which need not exist.
---@param buffer integer
---@return boolean
function M.is_file_buffer(buffer)
  return api.nvim_buf_is_loaded(buffer)
    and vim.bo[buffer].buftype == ""
    and vim.startswith(api.nvim_buf_get_name(buffer), "/")
    and vim.fn.isdirectory(api.nvim_buf_get_name(buffer)) == 0
end

---Returns the root directory of the project that a request from `buffer` belongs to.
---@param buffer integer
---@return string
function M.get_project_root(buffer)
  local file = M.is_file_buffer(buffer) and vim.fn.resolve(api.nvim_buf_get_name(buffer)) or nil
  local function find_root(path)
    return path and (vim.fs.root(path, ".git") or vim.fs.root(path, "agent-ls.toml"))
  end
  -- Keep the current conversation when the user enters a submodule or a window without a file.
  if state.root and (not file or vim.fs.relpath(state.root, file) and find_root(state.root)) then
    return state.root
  end
  return find_root(file) or find_root(vim.fn.getcwd()) or vim.fn.getcwd()
end

---Removes `vim.NIL` from `value`, recursively and in place, and returns `value`. Neovim 0.11 drops JSON nulls, but 0.12
---keeps them.
local function strip_nulls(value)
  if type(value) == "table" then
    for key, item in pairs(value) do
      value[key] = strip_nulls(item)
    end
  elseif value == vim.NIL then
    return nil
  end
  return value
end

local function show_error(text)
  require("agent-ls.ui.notify")(text, vim.log.levels.ERROR)
end

---Attaches the client to `buffer` if it is a file buffer that was not loaded only for diagnostics.
local function attach_buffer(buffer)
  if client_id and M.is_file_buffer(buffer) and not vim.b[buffer].agent_ls_hidden then
    vim.lsp.buf_attach_client(buffer, client_id)
  end
end

---Attaches the client to every current and future file buffer.
local function attach_all_buffers()
  vim.iter(api.nvim_list_bufs()):each(attach_buffer)
  api.nvim_create_autocmd({ "BufReadPost", "BufNewFile", "BufFilePost", "BufWritePost", "BufEnter" }, {
    group = api.nvim_create_augroup("agent-ls.attach", {}),
    callback = function(event)
      vim.schedule(function() -- Deferred until other plugins have set 'buftype'.
        attach_buffer(event.buf)
      end)
    end,
  })
end

---Checks the server's protocol version, and sends the pending requests.
local function handle_init(client)
  client_id = client.id -- The id changes after `:lsp restart`.
  local server_extension = vim.tbl_get(client.server_capabilities, "experimental", "agentLs") or {}
  if server_extension.version ~= PROTOCOL_VERSION or not server_extension.requests then
    show_error(
      "The server's protocol does not match this plugin. Install the matching server: " .. M.get_install_command()
    )
  end
  vim.schedule(function() -- Deferred until `didOpen` has been sent for each buffer.
    local requests = pending_requests
    pending_requests = {}
    for _, send in ipairs(requests) do
      send(client)
    end
  end)
end

---Resets the connection state, then continues a restart or reports an abnormal exit.
local function handle_exit(code, signal)
  local callback = after_exit_callback
  client_id = nil
  pending_requests = {}
  after_exit_callback = nil
  if vim.v.exiting ~= vim.NIL then
    return
  end
  require("agent-ls.handlers").handle_disconnect()
  if callback then
    callback()
  elseif code ~= 0 or signal ~= 0 then
    local cause = signal ~= 0 and "signal " .. signal or "exit code " .. code
    local advice = "If this repeats, see :checkhealth agent-ls, or reinstall it: " .. M.get_install_command()
    show_error(("The server stopped (%s), and :Agent starts it again. %s"):format(cause, advice))
  end
end

---Starts the server, and attaches it to all file buffers.
local function start_client()
  local handler_module = require("agent-ls.handlers")
  local handlers = {}
  for method, handler in pairs(handler_module.methods) do
    handlers[method] = function(_, params, context)
      return handler(strip_nulls(params), assert(vim.lsp.get_client_by_id(context.client_id)))
    end
  end
  local client_extension =
    { events = true, approvals = true, save = true, diagnostics = true, questions = true, review = true }
  client_id = vim.lsp.start({
    name = "agent-ls",
    cmd = config.cmd,
    root_dir = M.get_project_root(api.nvim_get_current_buf()),
    init_options = next(config.settings) and config.settings or nil,
    capabilities = vim.tbl_extend("force", vim.lsp.protocol.make_client_capabilities(), {
      experimental = { agentLs = client_extension },
    }),
    handlers = handlers,
    commands = handler_module.commands,
    on_init = handle_init,
    on_attach = function(_, buffer)
      require("agent-ls.buffers").track_buffer(buffer)
    end,
    on_exit = vim.schedule_wrap(handle_exit),
  }, {
    attach = false,
    reuse_client = function()
      return false
    end,
  })
  require("agent-ls.diagnostics").track_other_clients()
  attach_all_buffers()
end

---Starts the server if it is installed and not running. A missing executable is reported by `ensure_running` instead,
---so that the error does not appear at every start of Neovim.
function M.start_if_installed()
  if not client_id and vim.fn.executable(config.cmd[1]) == 1 then
    start_client()
  end
end

---Starts the server if necessary. Returns false, after showing an error, if its executable is not found.
---@return boolean running
function M.ensure_running()
  M.start_if_installed()
  if not client_id then
    show_error(("`%s` was not found. Install it with: %s"):format(config.cmd[1], M.get_install_command()))
  end
  return client_id ~= nil
end

---Stops the server if it is running, then calls `callback`, which may start a new one.
---@param callback fun()
function M.stop_client(callback)
  local client = M.get_client()
  if not client then
    return callback()
  end
  after_exit_callback = callback
  client:stop(not client.initialized)
end

---Makes Neovim send its pending `didChange` notifications. Neovim debounces them for 150 ms, but sends them before any
---other notification. Servers ignore the one sent here.
---@param client vim.lsp.Client
function M.flush_changes(client)
  ---@diagnostic disable-next-line: param-type-mismatch
  client:notify("$/agentLs/flush", vim.empty_dict())
end

---Adds `root` to the workspace folders of `client`, unless it is already one.
local function add_workspace_folder(client, root)
  local workspace_folder = { uri = vim.uri_from_fname(root), name = root }
  if
    not vim.iter(client.workspace_folders):any(function(existing)
      return existing.uri == workspace_folder.uri
    end)
  then
    table.insert(client.workspace_folders, workspace_folder)
    client:notify("workspace/didChangeWorkspaceFolders", { event = { added = { workspace_folder }, removed = {} } })
  end
end

---Returns a copy of `params` whose `uri` defaults to the current project's root.
---@param params? table
---@return table
local function add_project_uri(params)
  return vim.tbl_extend("keep", params or {}, { uri = vim.uri_from_fname(state.root) })
end

---Sends the request `method`, or queues it until the server is initialized. `on_error` defaults to showing the error.
---@param on_result? fun(result: any)
---@param on_error? fun(message: string)
local function send_request(method, params, on_result, on_error)
  local root = assert(state.root)
  local function send(client)
    add_workspace_folder(client, root)
    M.flush_changes(client)
    client:request(method, params, function(err, result)
      if err then
        (on_error or show_error)(err.message)
      elseif on_result then
        on_result(strip_nulls(result))
      end
    end)
  end
  local client = M.get_client()
  if client and client.initialized and #pending_requests == 0 then
    send(client)
  elseif M.ensure_running() then
    table.insert(pending_requests, send)
  end
end

---Sends the request `agentLs/<name>` for the current project. `on_error` defaults to showing the error.
---@param name string
---@param params? table
---@param on_result? fun(result: any)
---@param on_error? fun(message: string)
function M.request(name, params, on_result, on_error)
  send_request("agentLs/" .. name, add_project_uri(params), on_result, on_error)
end

---Executes the command `agent-ls.<name>` in the current project. The server reports the result itself.
---@param name string
---@param argument? table
---@param on_error? fun(message: string)
function M.execute_command(name, argument, on_error)
  local command = { command = "agent-ls." .. name, arguments = { argument and add_project_uri(argument) } }
  send_request("workspace/executeCommand", command, nil, on_error)
end

return M

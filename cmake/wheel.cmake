include_guard(GLOBAL)

# Unpacks the wheel of `requirement`, without its dependencies, into `directory`.
function(treadle_fetch_wheel requirement directory)
  message(STATUS "Fetching the wheel ${requirement}")
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(python "${Python_EXECUTABLE}")
  execute_process(COMMAND "${python}" -c "import pip" RESULT_VARIABLE lacks_pip ERROR_QUIET)
  if(lacks_pip)
    execute_process(COMMAND "${python}" -m venv "${directory}-venv" COMMAND_ERROR_IS_FATAL ANY)
    set(python "${directory}-venv/bin/python")
  endif()
  execute_process(
    COMMAND "${python}" -m pip install --quiet --no-deps --no-compile --only-binary :all: --target "${directory}" "${requirement}"
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Source this file from bash or zsh to build and run against this copy of Foothill.
ASCEND_HOME_PATH="$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]:-$0}")" >/dev/null && pwd)"
export ASCEND_HOME_PATH
export ASCEND_TOOLKIT_HOME="$ASCEND_HOME_PATH"
export LD_LIBRARY_PATH="$ASCEND_HOME_PATH/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# A wheel's lib64 has linker scripts under the vendor's names, which dlopen cannot read.
if [ -d "$ASCEND_HOME_PATH/lib64/loader" ]; then
  LD_LIBRARY_PATH="$ASCEND_HOME_PATH/lib64/loader:$LD_LIBRARY_PATH"
fi
export PKG_CONFIG_PATH="$ASCEND_HOME_PATH/lib64/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
export CMAKE_PREFIX_PATH="$ASCEND_HOME_PATH${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}"

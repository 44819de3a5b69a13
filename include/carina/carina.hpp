#pragma once

// All of Carina that firmware may include. It needs only Boost.Hana, and no exceptions, RTTI or
// I/O.

#include "carina/firmware/boards.hpp"
#include "carina/firmware/compile.hpp"
#include "carina/graph/builder.hpp"
#include "carina/npu/compile.hpp"
#include "carina/npu/define_operator.hpp"
#include "carina/reference/interpreter.hpp"
#include "carina/runtime.hpp"

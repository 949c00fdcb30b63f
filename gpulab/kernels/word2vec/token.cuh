// A token is its word's number, with this bit set if it follows a line end.
#pragma once

constexpr unsigned STARTS_LINE = 1u << 31;

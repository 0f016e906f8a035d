#pragma once

#include <string>
#include <vector>

#include "store.hpp"

/// The list alone, which the page fetches again whenever it has changed.
std::string render_list(const std::vector<Note>& notes);
std::string render_page(const std::vector<Note>& notes);

// C++ has these keywords already.
#pragma once

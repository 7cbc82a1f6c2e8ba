// What device code may use of it is built into hipRTC.
#pragma once

// The device-side declarations are built into hipRTC.
#pragma once

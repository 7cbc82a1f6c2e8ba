// host/prelude.h already declares all that a kernel can use of this header.

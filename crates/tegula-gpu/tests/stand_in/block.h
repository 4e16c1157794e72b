// What the stand-in driver shares with the kernel that it is running.
struct Block {
  unsigned lane, index;
  unsigned char* shared;
  void (*block_barrier)();
  void (*warp_barrier)();
  // What each lane offers to the rest of its warp.
  unsigned long long offered[1024][6];
};

! Alone in its file, so that a program's own routine of this name wins at the link.
recursive subroutine dalib_mem_info()
  use fortap_memory, only: fortap_mem_info
  call fortap_mem_info()
end subroutine

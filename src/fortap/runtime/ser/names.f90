! Serialbox's modules. They hold no code, so no symbol clashes with the real library's.
module m_serialize
  use fortap_ser_core, only: t_serializer, t_savepoint, fs_init, fs_option, fs_create_serializer, &
    fs_destroy_serializer, fs_serializer_openmode, fs_print_debuginfo, fs_create_savepoint, fs_destroy_savepoint, &
    fs_enable_serialization, fs_disable_serialization, fs_is_serialization_on, fs_register_field, fs_field_exists, &
    fs_get_size, fs_get_rank, fs_get_total_size, fs_get_halos, &
    fs_boolsize, fs_intsize, fs_longsize, fs_floatsize, fs_doublesize
  use fortap_ser_typed, only: fs_write_field, fs_read_field, &
    fs_add_serializer_metainfo, fs_add_field_metainfo, fs_add_savepoint_metainfo, &
    fs_get_serializer_metainfo, fs_get_field_metainfo, fs_get_savepoint_metainfo
end module

module utils_ppser
  use, intrinsic :: iso_c_binding ! code may count on getting these from here
  use, intrinsic :: iso_fortran_env
  use m_serialize
  use fortap_ser_directives, only: ppser_serializer, ppser_serializer_ref, ppser_savepoint, ppser_initialized, &
    ppser_hasref, ppser_intlength, ppser_reallength, ppser_realtype, ppser_zrperturb, ppser_mode, ppser_mode_write, &
    ppser_initialize, ppser_finalize, ppser_set_mode, ppser_get_mode
end module

module utils_ppser_kbuff
  use fortap_ser_typed, only: fs_write_kbuff
  use fortap_ser_directives, only: finalize_kbuff
end module

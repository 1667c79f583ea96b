cmake_minimum_required(VERSION 3.20)
project(ocean Fortran)
add_executable(model src/mo_grid.F90 src/mo_ocean.F90 src/main.F90)

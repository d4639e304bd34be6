# `cmake -P` of this script fails if CMake is too old for the project.
cmake_minimum_required(VERSION 4.4)

mod classify;
mod embed;
mod files;
mod generate;
mod references;
mod tiny;
